"""What the server sends for a round, and what comes back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fedrobust.core.data.samples import Samples


@dataclass(frozen=True)
class Task:
    """One round's work for `clients`, in rising order of id.

    `momenta` has a row for each client, and `fresh` lists those with no momentum yet.
    `shared` is a batch that every client adds to each of its steps.
    """

    round: int
    clients: list[int]
    weights: Tensor
    lr: float
    momenta: Tensor | None = None
    fresh: Sequence[int] = ()
    shared: Samples | None = None

    def part(self, rows: list[int]) -> Task:
        """The same task for the clients in these rows only."""
        clients = [self.clients[row] for row in rows]
        fresh = sorted(set(self.fresh) & set(clients))
        momenta = None if self.momenta is None or fresh == clients else self.momenta[rows]
        return replace(self, clients=clients, momenta=momenta, fresh=fresh)

    @property
    def nbytes(self) -> int:
        """What the clients would receive if each had a machine of its own."""
        started = 0 if self.momenta is None else len(self.clients) - len(self.fresh)
        shared = self.shared.stored.nbytes + self.shared.labels.nbytes if self.shared else 0
        return len(self.clients) * (self.weights.nbytes + shared) + started * self.weights.nbytes

    def arrays(self) -> dict[str, np.ndarray]:
        tensors = {"weights": self.weights, "momenta": self.momenta}
        if self.shared:
            tensors |= {"shared_inputs": self.shared.stored, "shared_labels": self.shared.labels}
        return {key: value.cpu().numpy() for key, value in tensors.items() if value is not None}

    @classmethod
    def from_arrays(
        cls,
        arrays: Mapping[str, np.ndarray],
        device: torch.device,
        *,
        round: int,
        clients: list[int],
        lr: float,
        fresh: Sequence[int] = (),
    ) -> Task:
        tensors = {key: torch.as_tensor(value, device=device) for key, value in arrays.items()}
        shared = None
        if "shared_inputs" in tensors:
            shared = Samples(tensors["shared_inputs"], tensors["shared_labels"])
        return cls(round, clients, tensors["weights"], lr, tensors.get("momenta"), fresh, shared)


class Rejection(NamedTuple):
    """Why a client's reply was not used. A malformed reply shows that its sender is faulty."""

    client: int
    reason: str
    malformed: bool


@dataclass(frozen=True)
class Replies:
    """An update, which is a descent direction, and a training loss for each of `clients`."""

    clients: list[int]
    updates: Tensor
    losses: Tensor
    rejections: Sequence[Rejection] = ()

    @classmethod
    def refused(cls, weights: Tensor, rejections: Sequence[Rejection]) -> Replies:
        return cls([], weights.new_empty(0, len(weights)), weights.new_empty(0), rejections)

    @classmethod
    def joined(cls, parts: Sequence[Replies]) -> Replies:
        """Order by client id, so that the order of arrival cannot change a result."""
        clients = [client for part in parts for client in part.clients]
        updates = torch.cat([part.updates for part in parts])
        losses = torch.cat([part.losses for part in parts])
        rejections = sorted(rejection for part in parts for rejection in part.rejections)
        order = sorted(range(len(clients)), key=clients.__getitem__)
        return cls(sorted(clients), updates[order], losses[order], rejections)
