"""The client that trains on its data as it is."""

from dataclasses import dataclass

import numpy as np
from flwr.client import NumPyClient
from flwr.common import NDArrays, Scalar
from torch import Tensor

from clients.training.cohort import Cohort
from clients.training.methods import Training
from clients.training.minibatches import UniformMinibatches
from fedrobust.core.data.samples import Samples
from fedrobust.core.evasion import GradientEvasion
from fedrobust.core.exchange import Task
from fedrobust.core.gradients.network import PIXEL_BOUNDS, Bounds, Network
from fedrobust.core.runtime.seeds import RoundDraws


@dataclass(frozen=True)
class ClientSetup:
    """What all the clients in one process share."""

    network: Network
    samples: Samples
    classes: tuple[str, ...]
    training: Training
    seed: int
    bounds: Bounds = PIXEL_BOUNDS


class HonestClient(NumPyClient):
    """Holds the samples at `indices`. It keeps no state from round to round.

    A subclass changes its batches through `poison` or `adversary`, and is still
    trained in one batch with the others. One that overrides `fit` is called singly instead.
    """

    poison_probability = 0.0
    adversary: GradientEvasion | None = None

    def __init__(self, client_id: int, indices: np.ndarray, setup: ClientSetup) -> None:
        self.id, self.indices, self.setup = client_id, indices, setup
        self.size = len(indices)
        self.minibatches = UniformMinibatches()
        self._draws: dict[str, RoundDraws] = {}

    def poisons(self, round: int) -> bool:
        """Whether this round's batches pass through `poison`: one fresh coin a round."""
        if self.poison_probability in (0, 1):
            return bool(self.poison_probability)
        return bool(self.draws("poison coin", 1).onward(round)[0, 0] < self.poison_probability)

    def poison(self, samples: Samples, positions: np.ndarray, weights: Tensor) -> Samples:
        """What to train on in place of the samples at `positions` in this client's data.

        `weights` are the global model's.
        """
        return samples

    def draws(self, purpose: str, width: int) -> RoundDraws:
        """This client's `width` uniform numbers a round, for a purpose."""
        if purpose not in self._draws:
            self._draws[purpose] = RoundDraws(self.setup.seed, purpose, self.id, width)
        return self._draws[purpose]

    def get_parameters(self, config: dict[str, Scalar]) -> NDArrays:
        return [self.setup.network.initial_weights.cpu().numpy().copy()]

    def fit(
        self, parameters: NDArrays, config: dict[str, Scalar]
    ) -> tuple[NDArrays, int, dict[str, Scalar]]:
        """Train a cohort of one, and return its update as one flat array.

        `parameters` starts with the flat global weights. `config["arrays"]` names all of its
        arrays, with commas between.
        """
        names = str(config.get("arrays", "weights")).split(",")
        task = Task.from_arrays(
            dict(zip(names, parameters, strict=True)),
            self.setup.network.device,
            round=int(config["server-round"]),
            clients=[self.id],
            lr=float(config.get("lr", self.setup.training.lr)),
        )
        replies = Cohort([self], task).train()
        return [replies.updates[0].cpu().numpy()], self.size, {"loss": replies.losses.item()}
