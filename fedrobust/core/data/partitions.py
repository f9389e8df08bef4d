"""Ways to deal the training samples over the clients."""

import numpy as np
from pydantic import Field

from fedrobust.core.config.settings import Component
from fedrobust.core.config.values import Count, Positive, Whole
from fedrobust.core.runtime.errors import InputError
from fedrobust.core.runtime.seeds import stream

MAX_DIRICHLET_DRAWS = 100_000


class Partition(Component):
    seed: Whole | None = Field(default=None, description="fixes the split; else the run's seed")

    def split(self, labels: np.ndarray, classes: int, clients: int, seed: int) -> list[np.ndarray]:
        """Each client's sample indices: disjoint, complete and never empty."""
        if clients > len(labels):
            raise InputError(f"{len(labels)} samples cannot fill {clients} clients")
        return self._deal(labels, classes, clients, seed if self.seed is None else self.seed)

    def _deal(self, labels: np.ndarray, classes: int, clients: int, seed: int) -> list[np.ndarray]:
        raise NotImplementedError


class Iid(Partition):
    """Shuffle, and cut evenly."""

    name = "iid"

    def _deal(self, labels: np.ndarray, classes: int, clients: int, seed: int) -> list[np.ndarray]:
        return np.array_split(stream(seed, "partition").permutation(len(labels)), clients)


class OneClass(Partition):
    """Client k holds class k modulo the class count. Clients of one class share it evenly."""

    name = "one-class"

    def _deal(self, labels: np.ndarray, classes: int, clients: int, seed: int) -> list[np.ndarray]:
        if clients < classes:
            raise InputError(
                f"one-class needs a client for each of the {classes} classes, "
                f"but clients.count is {clients}"
            )
        pieces = []
        for label, members in enumerate(_shuffled_classes(labels, classes, seed)):
            holders = len(range(label, clients, classes))
            if len(members) < holders:
                raise InputError(
                    f"class {label} has {len(members)} training samples for its {holders} "
                    "clients; lower clients.count, or choose another partition"
                )
            pieces.append(np.array_split(members, holders))
        return [pieces[client % classes][client // classes] for client in range(clients)]


class Shards(Partition):
    """Sort by label, cut into equal shards, and deal those at random."""

    name = "shards"
    per_client: Count = Field(default=2, description="shards that each client gets")

    def _deal(self, labels: np.ndarray, classes: int, clients: int, seed: int) -> list[np.ndarray]:
        count = clients * self.per_client
        if count > len(labels):
            raise InputError(f"{len(labels)} samples cannot fill {count} shards")
        shards = np.array_split(np.concatenate(_shuffled_classes(labels, classes, seed)), count)
        hands = stream(seed, "shards").permutation(count).reshape(clients, -1)
        return [np.concatenate([shards[shard] for shard in hand]) for hand in hands]


class Dirichlet(Partition):
    """Cut each class by shares drawn from a symmetric Dirichlet distribution."""

    name = "dirichlet"
    beta: Positive = Field(default=1.0, description="concentration; smaller is more uneven")
    min_size: Count = Field(default=1, description="draw again until every client has this many")
    balanced: bool = Field(default=False, description="a client with an even share gets no more")

    def _deal(self, labels: np.ndarray, classes: int, clients: int, seed: int) -> list[np.ndarray]:
        members = _shuffled_classes(labels, classes, seed)
        counts = self.counts(np.array([len(indices) for indices in members]), clients, seed)
        pieces = [
            np.split(indices, row.cumsum()[:-1])
            for indices, row in zip(members, counts, strict=True)
        ]
        return [np.concatenate(held) for held in zip(*pieces, strict=True)]

    def counts(self, class_sizes: np.ndarray, clients: int, seed: int) -> np.ndarray:
        """Samples by class and client."""
        if self.min_size * clients > class_sizes.sum():
            raise InputError(
                f"{class_sizes.sum()} samples cannot give {clients} clients {self.min_size} each; "
                "lower min_size or clients.count"
            )
        # The legacy generator, so that a seed gives the split that it gave Peng et al.
        source = np.random.RandomState(seed)
        attempts = max(10, MAX_DIRICHLET_DRAWS // (len(class_sizes) * (1 + clients // 100)))
        for _ in range(attempts):
            counts = self._attempt(source, class_sizes, clients)
            if counts is not None and counts.sum(0).min() >= self.min_size:
                return counts
        raise InputError(
            f"none of {attempts} draws with beta {self.beta:g} gave all {clients} clients "
            f"{self.min_size} or more samples; raise beta, or lower min_size or clients.count"
        )

    def _attempt(
        self, source: np.random.RandomState, class_sizes: np.ndarray, clients: int
    ) -> np.ndarray | None:
        draws = source.dirichlet(np.full(clients, self.beta), len(class_sizes))
        counts = np.zeros(draws.shape, np.int64)
        held = np.zeros(clients, np.int64)
        even_share = class_sizes.sum() / clients
        for shares, size, row in zip(draws, class_sizes, counts, strict=True):
            if self.balanced:
                shares = shares * (held < even_share)
            if not (total := shares.sum()) > 0:
                return None
            ends = ((shares / total).cumsum() * size).astype(np.int64)
            ends[-1] = size
            row[0], row[1:] = ends[0], ends[1:] - ends[:-1]
            held += row
        return counts


def _shuffled_classes(labels: np.ndarray, classes: int, seed: int) -> list[np.ndarray]:
    source = stream(seed, "partition")
    return [source.permutation(np.flatnonzero(labels == label)) for label in range(classes)]
