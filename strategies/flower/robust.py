"""Flower strategies that screen every reply and aggregate by a rule."""

import time
from collections.abc import Callable, Iterable, Sequence
from logging import INFO
from typing import Any, Protocol

from flwr.app import (
    Array,
    ArrayRecord,
    ConfigRecord,
    Message,
    MessageType,
    MetricRecord,
    RecordDict,
)
from flwr.common import log
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy
from torch import nn

from fedrobust.core.runtime.errors import InputError, RunError
from strategies.flower.model_messages import App, ModelRound, one_a_node
from strategies.flower.reported import MetricsFunction, combined_metrics
from strategies.named_defence import Named, read_defence, read_rule
from strategies.optimizers import ServerOptimizer, Sgd
from strategies.pre_aggregators import PreAggregator
from strategies.rules import Rule
from strategies.tensor_strategy import OpenRound, Outcome, TensorStrategy

SHARED_EXAMPLES = "shared-examples"


class FlowerRound(OpenRound[Iterable[Message]], Protocol):
    def messages(self) -> list[Message]: ...

    def result(self, outcome: Outcome) -> tuple[ArrayRecord, MetricRecord]: ...


class RobustStrategy(TensorStrategy, Strategy):
    """Aggregates by a rule, as in `RobustStrategy("trimmed-mean", f=2)`.

    `model` says which arrays are buffers and which are frozen. `public_update` trains the current
    arrays on the server's own data, for a rule that needs it. The arguments after it mean what they
    mean in `FedAvg`, and any others are the rule's options.

    `open_round` gives a round its messages and reads their replies: by default those of an app
    whose clients return their model's arrays. A manifest's run puts in its own.
    """

    def __init__(
        self,
        aggregator: Named | Rule,
        *,
        pre_aggregators: Named | PreAggregator | Sequence[Named | PreAggregator] = (),
        optimizer: Named | ServerOptimizer = "sgd",
        seed: int = 0,
        model: nn.Module | None = None,
        public_update: Callable[[ArrayRecord], ArrayRecord] | None = None,
        fraction_train: float = 1.0,
        fraction_evaluate: float = 1.0,
        min_train_nodes: int = 2,
        min_evaluate_nodes: int = 2,
        min_available_nodes: int = 2,
        weighted_by_key: str = "num-examples",
        arrayrecord_key: str = "arrays",
        configrecord_key: str = "config",
        train_metrics_aggr_fn: MetricsFunction | None = None,
        evaluate_metrics_aggr_fn: MetricsFunction | None = None,
        **options: Any,
    ) -> None:
        defence = read_defence(read_rule(aggregator, options), pre_aggregators)
        super().__init__(defence, ServerOptimizer.parse(optimizer, "optimizer"), seed)
        self.model, self.public_update = model, public_update
        self.fraction_train, self.fraction_evaluate = fraction_train, fraction_evaluate
        self.min_train_nodes, self.min_evaluate_nodes = min_train_nodes, min_evaluate_nodes
        self.min_available_nodes = min_available_nodes
        self.weighted_by_key = weighted_by_key
        self.arrayrecord_key, self.configrecord_key = arrayrecord_key, configrecord_key
        self.train_metrics_aggr_fn = train_metrics_aggr_fn
        self.evaluate_metrics_aggr_fn = evaluate_metrics_aggr_fn
        self.open_round: Callable[[int, ArrayRecord, ConfigRecord, Grid], FlowerRound | None]
        self.open_round = self._model_round
        self._open: FlowerRound | None = None

    def summary(self) -> None:
        for step in self.defence.pre_aggregators:
            log(INFO, "\t├──> Pre-aggregator: %s", step.resolved())
        log(INFO, "\t├──> Aggregator: %s", self.rule.resolved())
        log(INFO, "\t└──> Optimizer: %s", self.optimizer.resolved())

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self._open = self.open_round(server_round, arrays, config, grid)
        return self._open.messages() if self._open else []

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        if self._open is None:
            return None, None
        outcome = self.finish(self._open, replies)
        # A manifest's run records how it ended, where an app has only the exception.
        if self.stuck and isinstance(self._open, ModelRound):
            raise RunError(outcome.failure(self.skipped_in_a_row))
        return self._open.result(outcome)

    def _model_round(
        self, round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> ModelRound | None:
        if self.rule.needs_public_update and self.public_update is None:
            raise InputError(
                f"{self.rule.name} needs public_update, a function from the current ArrayRecord "
                "to the ArrayRecord after the server's own training"
            )
        least = max(self.min_train_nodes, self.defence.min_updates)
        if not (nodes := self._nodes(grid, round, self.fraction_train, least, MessageType.TRAIN)):
            return None
        messages = self._messages(nodes, MessageType.TRAIN, round, arrays, config)
        if self.shared:
            shared = {"inputs": Array(self.shared.inputs), "labels": Array(self.shared.labels)}
            for message in messages:
                message.content[SHARED_EXAMPLES] = ArrayRecord(shared)
        metrics = self.weighted_by_key, self.train_metrics_aggr_fn
        app = App(self.model, self.public_update, *metrics, self.optimizer == Sgd())
        return ModelRound(round, arrays, messages, app)

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        kind = MessageType.EVALUATE
        nodes = self._nodes(
            grid, server_round, self.fraction_evaluate, self.min_evaluate_nodes, kind
        )
        return self._messages(nodes, kind, server_round, arrays, config)

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        contents = [reply.content for reply in one_a_node(replies).values() if reply.has_content()]
        metrics = combined_metrics(contents, self.weighted_by_key, self.evaluate_metrics_aggr_fn)
        return metrics or None

    def _nodes(
        self, grid: Grid, round: int, fraction: float, least: int, purpose: str
    ) -> list[int]:
        if not fraction:
            return []
        needed = max(least, self.min_available_nodes)
        while len(nodes := sorted(grid.get_node_ids())) < needed:
            log(INFO, "Waiting for %s nodes; %s are connected", needed, len(nodes))
            time.sleep(1)
        count = max(least, int(fraction * len(nodes)))
        return self.sample(round, nodes, count, purpose)

    def _messages(
        self, nodes: list[int], kind: str, round: int, arrays: ArrayRecord, config: ConfigRecord
    ) -> list[Message]:
        config = ConfigRecord({**config, "server-round": round})
        content = RecordDict({self.arrayrecord_key: arrays, self.configrecord_key: config})
        return [Message(content, node, kind, group_id=str(round)) for node in nodes]


class MeanStrategy(RobustStrategy):
    """The unweighted mean of the replies that pass screening."""

    def __init__(self, **arguments: Any) -> None:
        super().__init__("mean", **arguments)
