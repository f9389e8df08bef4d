"""The client that trains on its data as it is."""

from dataclasses import dataclass, replace

import numpy as np
from flwr.client import NumPyClient
from flwr.common import NDArrays, Scalar
from torch import Tensor

from clients.training import Training
from clients.training.member import Member, Setup
from fedrobust.core.exchange import State, Task


@dataclass(frozen=True)
class ClientSetup(Setup):
    """`client_state` is what the run's client class starts with, beside the method's own."""

    training: Training
    client_state: State


class HonestClient(Member, NumPyClient):
    """A function from a task and its `state` to an update, its new `state` and its loss.

    The server keeps that state between rounds. A subclass changes its batches through `poison` or
    `adversary`, and is still trained in one batch with the others. One that overrides `fit`, or
    has state of its own, is called singly instead.
    """

    setup: ClientSetup

    def __init__(self, client_id: int, indices: np.ndarray, setup: ClientSetup) -> None:
        super().__init__(client_id, indices, setup)
        self.state: dict[str, Tensor] = {}

    @classmethod
    def initial_state(cls, weights: Tensor) -> State:
        """The tensors that a subclass keeps in `state`, given the model's flat weights."""
        return {}

    def get_parameters(self, config: dict[str, Scalar]) -> NDArrays:
        return [self.setup.network.initial_weights.cpu().numpy().copy()]

    def fit(
        self, parameters: NDArrays, config: dict[str, Scalar]
    ) -> tuple[NDArrays, int, dict[str, Scalar]]:
        """Train a cohort of one, and return its update as one flat array.

        `parameters` starts with the flat global weights. `config["arrays"]` names all of its
        arrays, with commas between.
        """
        training, names = self.setup.training, str(config.get("arrays", "weights")).split(",")
        arrays = dict(zip(names, parameters, strict=True)) | {
            "round": np.array(int(config["server-round"])),
            "lr": np.array(float(config.get("lr", training.lr))),
            "clients": np.array([self.id]),
            "fresh": np.array([]),
        }
        task = Task.from_arrays(arrays, self.setup.network.device)
        state = {name: tensor[None] for name, tensor in self.state.items()}
        replies = training([self], replace(task, state=state))
        after = training.state_after(replies, self.setup.network.layout.parameter_count)
        self.state |= {name: rows[0] for name, rows in after.items()}
        return [replies.updates[0].cpu().numpy()], self.size, {"loss": replies.losses.item()}
