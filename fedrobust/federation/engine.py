"""How a round's task reaches the clients."""

from typing import Any, Protocol

from torch import Tensor

from fedrobust.core.exchange import Replies, Task
from strategies.flower.robust import RobustStrategy
from strategies.tensor_strategy import OpenRound, Outcome


class ServerRound(OpenRound[Replies], Protocol):
    """The server, as an engine sees it while a round is open."""

    round: int
    weights: Tensor
    strategy: RobustStrategy

    def task(self, weights: Tensor) -> Task: ...


class Engine:
    def play(self, server: ServerRound) -> Outcome:
        """Without messages. On Flower's runtime, the strategy makes these same calls itself."""
        return server.strategy.finish(server, self.train(server.task(server.weights)))

    def train(self, task: Task) -> Replies:
        """Every client of the task appears once: with an update, or with a rejection."""
        raise NotImplementedError

    def summary(self) -> dict[str, Any]:
        """What it has learnt of the clients, for the run's summary."""
        return {}
