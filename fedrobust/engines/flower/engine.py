"""Plays a round through the strategy's own `configure_train` and `aggregate_train`."""

from collections.abc import Iterable
from typing import Any, Protocol

import torch
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from torch import Tensor

from fedrobust.core.exchange import Replies, Task
from fedrobust.federation.engine import Engine, ServerRound
from strategies.tensor_strategy import Outcome, RoundFacts


class Nodes(Protocol):
    """The nodes of a `Grid`, which host the clients."""

    grid: Grid

    def messages(self, task: Task) -> list[Message]: ...

    def deliver(self, messages: list[Message]) -> list[Message]:
        """Send them, and give the replies."""

    def replies(self, task: Task, messages: Iterable[Message]) -> Replies: ...

    def summary(self) -> dict[str, Any]: ...


class FlowerEngine(Engine):
    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes

    def play(self, server: ServerRound) -> Outcome:
        strategy, played = server.strategy, _Round(server, self._nodes)
        strategy.open_round = played.opened
        sent = _record(server.weights), ConfigRecord(), self._nodes.grid
        replies = self._nodes.deliver(list(strategy.configure_train(server.round, *sent)))
        arrays, _ = strategy.aggregate_train(server.round, replies)
        weights = server.weights if arrays is None else _weights(arrays, server.weights)
        return played.outcome._replace(weights=weights)

    def summary(self) -> dict[str, Any]:
        return self._nodes.summary()


class _Round:
    """A manifest's round, where an ordinary app's strategy has a `ModelRound`."""

    outcome: Outcome

    def __init__(self, server: ServerRound, nodes: Nodes) -> None:
        self._server, self._nodes = server, nodes

    def opened(self, round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid) -> _Round:
        self._task = self._server.task(_weights(arrays, self._server.weights))
        return self

    def messages(self) -> list[Message]:
        return self._nodes.messages(self._task)

    def receive(self, messages: Iterable[Message]) -> tuple[RoundFacts, Replies]:
        return self._server.receive(self._nodes.replies(self._task, messages))

    def record(self, outcome: Outcome) -> None:
        self.outcome = outcome
        self._server.record(outcome)

    def result(self, outcome: Outcome) -> tuple[ArrayRecord, MetricRecord]:
        return _record(outcome.weights), MetricRecord(outcome.counts())


def _record(weights: Tensor) -> ArrayRecord:
    return ArrayRecord({"weights": Array(weights.numpy(force=True))})


def _weights(arrays: ArrayRecord, like: Tensor) -> Tensor:
    return torch.from_numpy(arrays["weights"].numpy()).to(like)
