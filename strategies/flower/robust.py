"""Flower strategies that screen every reply and aggregate by a rule."""

import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from logging import INFO, WARNING
from typing import Any

from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord, RecordDict
from flwr.common import log
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fedrobust.core.runtime.errors import InputError, RunError
from strategies.flower.model_messages import ModelRound
from strategies.flower.reported import MetricsFunction, combined_metrics, reported_sizes
from strategies.named_defence import Named, read_defence, read_rule
from strategies.optimizers import ServerOptimizer
from strategies.pre_aggregators import PreAggregator
from strategies.rules import Rule
from strategies.screening import finite_only
from strategies.tensor_strategy import RoundFacts, TensorStrategy


class RobustStrategy(TensorStrategy, Strategy):
    """Aggregates by a rule, as in `RobustStrategy("trimmed-mean", f=2)`.

    `sample` and `step` work on tensors, and are what a manifest's run calls on every engine.
    Flower's own methods wrap them for apps whose clients return ordinary model arrays. There,
    `public_update` trains the current arrays on the server's own data, for a rule that needs it,
    and the arguments after it mean what they mean in `FedAvg`. Any others are the rule's options.
    """

    def __init__(
        self,
        aggregator: Named | Rule,
        *,
        pre_aggregators: Named | PreAggregator | Sequence[Named | PreAggregator] = (),
        optimizer: Named | ServerOptimizer = "sgd",
        seed: int = 0,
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
        self.public_update = public_update
        self.fraction_train, self.fraction_evaluate = fraction_train, fraction_evaluate
        self.min_train_nodes, self.min_evaluate_nodes = min_train_nodes, min_evaluate_nodes
        self.min_available_nodes = min_available_nodes
        self.weighted_by_key = weighted_by_key
        self.arrayrecord_key, self.configrecord_key = arrayrecord_key, configrecord_key
        self.train_metrics_aggr_fn = train_metrics_aggr_fn
        self.evaluate_metrics_aggr_fn = evaluate_metrics_aggr_fn
        self._pending: ModelRound | None = None

    def summary(self) -> None:
        for step in self.defence.pre_aggregators:
            log(INFO, "\t├──> Pre-aggregator: %s", step.resolved())
        log(INFO, "\t├──> Aggregator: %s", self.rule.resolved())
        log(INFO, "\t└──> Optimizer: %s", self.optimizer.resolved())

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        if self.rule.needs_public_update and self.public_update is None:
            raise InputError(
                f"{self.rule.name} needs public_update, a function from the current ArrayRecord "
                "to the ArrayRecord after the server's own training"
            )
        least = max(self.min_train_nodes, self.defence.min_updates)
        nodes = self._nodes(grid, server_round, self.fraction_train, least, MessageType.TRAIN)
        self._pending = ModelRound(arrays, nodes) if nodes else None
        return self._messages(nodes, MessageType.TRAIN, server_round, arrays, config)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        if self._pending is None:
            return None, None
        sent, messages = self._pending, _by_node(replies)
        used = finite_only(sent.updates(messages))
        contents = [messages[node].content for node in used.clients]
        sizes = dict(zip(used.clients, reported_sizes(contents, self.weighted_by_key), strict=True))
        own = None if self.public_update is None else partial(sent.own_update, self.public_update)
        facts = RoundFacts(server_round, sent.weights, sent.layout, sizes=sizes, public_update=own)
        outcome = self.step(facts, used)
        self.after_step(facts, outcome)

        for node, reason, _ in used.rejections:
            log(WARNING, "Round %s: the reply of node %s is unused: %s", server_round, node, reason)
        if self.stuck:
            raise RunError(outcome.failure(self.skipped_in_a_row))
        if outcome.skipped:
            log(WARNING, "Round %s is skipped: %s", server_round, outcome.skipped)
        metrics = combined_metrics(contents, self.weighted_by_key, self.train_metrics_aggr_fn)
        screening = {
            "replies-used": len(used.clients),
            "replies-rejected": len(used.rejections),
            "round-skipped": int(bool(outcome.skipped)),
        }
        return sent.arrays(outcome.weights), MetricRecord({**(metrics or {}), **screening})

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
        contents = [reply.content for reply in _by_node(replies).values() if reply.has_content()]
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


def _by_node(replies: Iterable[Message]) -> dict[int, Message]:
    """One reply a node, in an order that their arrival cannot change."""
    by_node = {reply.metadata.src_node_id: reply for reply in replies}
    return {node: by_node[node] for node in sorted(by_node)}
