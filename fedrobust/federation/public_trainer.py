"""The server's own update, for a rule that judges the clients' against it."""

from collections.abc import Mapping
from dataclasses import replace

from torch import Tensor

from clients.honest import HonestClient
from clients.training.cohort import Cohort
from fedrobust.core.exchange import Task


class PublicTrainer:
    """Trains on the public set just as a client would, with a momentum of its own."""

    def __init__(self, client: HonestClient) -> None:
        self._client = client
        self._momentum: Tensor | None = None

    def update(self, task: Task) -> Tensor:
        """Call it once a round. The result holds parameters only."""
        client = self._client
        own = replace(task, clients=[client.id], momenta=self._momentum, fresh=())
        updates = Cohort([client], own).train().updates
        if client.setup.training.sends_momentum:
            self._momentum = updates
        return updates[0, : client.setup.network.layout.parameter_count]

    def state_dict(self) -> dict[str, Tensor]:
        return {} if self._momentum is None else {"momentum": self._momentum}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self._momentum = state.get("momentum")
