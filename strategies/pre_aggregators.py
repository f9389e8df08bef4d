"""Steps that tame the updates before a rule sees them."""

import math
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from fedrobust.core.config.settings import Component
from fedrobust.core.config.values import Count, Positive
from fedrobust.core.numerics.blocks import allocate, column_blocks
from fedrobust.core.numerics.distances import squared_distances
from fedrobust.core.runtime.threads import in_threads
from strategies.rules.distances import distance_array
from strategies.rules.weighting import clipping_scales


class Mixed(NamedTuple):
    """`updates` equals `mixing` times the matrix that came in."""

    updates: Tensor
    mixing: Tensor


class PreAggregator(Component):
    """Maps a matrix of finite updates to another, and leaves it unchanged. It uses the rule's f.

    `blends` says that a row of the result no longer belongs to one client.
    """

    needs_f: ClassVar[bool] = False
    blends: ClassVar[bool] = False

    def __call__(self, updates: Tensor, f: int, source: np.random.Generator) -> Mixed:
        raise NotImplementedError

    def rows_from(self, updates: int) -> int:
        return updates

    def updates_for(self, rows: int, f: int) -> int:
        """The fewest updates from which it can make this many rows."""
        return max(rows, 2 * f + 1) if self.needs_f else rows


class Clip(PreAggregator):
    """Scale each update down to a norm bound."""

    name = "clip"
    bound: Positive = Field(default=1.0, description="largest Euclidean norm of an update")

    def __call__(self, updates: Tensor, f: int, source: np.random.Generator) -> Mixed:
        return _clipped(updates, distance_array(updates), self.bound)


class Arc(PreAggregator):
    """Clip to the (k+1)-th largest norm, where k = floor(2f(n - f) / n).

    Adaptive robust clipping. Needs n > 2f (Allouah et al., 2025).
    """

    name = "arc"
    needs_f = True

    def __call__(self, updates: Tensor, f: int, source: np.random.Generator) -> Mixed:
        count, norms = len(updates), distance_array(updates)
        clipped = 2 * f * (count - f) // count
        return _clipped(updates, norms, np.sort(norms)[count - clipped - 1])


class Nnm(PreAggregator):
    """Replace each update by the mean of its n - f nearest, itself included.

    Nearest neighbour mixing. Needs n > 2f (Allouah et al., 2023). Ties go to the lowest index.
    """

    name = "nnm"
    needs_f = True
    blends = True

    def __call__(self, updates: Tensor, f: int, source: np.random.Generator) -> Mixed:
        count = len(updates)
        squares = squared_distances(updates)
        np.fill_diagonal(squares, -math.inf)
        members = np.zeros((count, count), bool)
        np.put_along_axis(members, squares.argsort(kind="stable")[:, : count - f], True, 1)
        mixing = torch.from_numpy(members / (count - f)).to(updates)
        return Mixed(_mixed(mixing, updates), mixing)


class Bucketing(PreAggregator):
    """Shuffle the updates, and average them in groups of s.

    The last group may be smaller. Each faulty update can spoil a group, so the rule's condition
    on n and f applies to the groups (Karimireddy, He and Jaggi, 2022).
    """

    name = "bucketing"
    blends = True
    s: Count = Field(default=2, description="updates in a bucket")

    def __call__(self, updates: Tensor, f: int, source: np.random.Generator) -> Mixed:
        count = len(updates)
        buckets = source.permutation(count) // self.s
        shares = 1 / np.bincount(buckets)[buckets]
        means = allocate(updates, self.rows_from(count), updates.shape[1])
        rows, targets, started = updates.unbind(), means.unbind(), set()
        for update, bucket, share in zip(rows, buckets.tolist(), shares.tolist(), strict=True):
            if bucket in started:
                targets[bucket].add_(update, alpha=share)
            else:
                torch.mul(update, share, out=targets[bucket])
                started.add(bucket)
        members = np.arange(len(means))[:, None] == buckets
        return Mixed(means, updates.new_tensor(members * shares))

    def rows_from(self, updates: int) -> int:
        return math.ceil(updates / self.s)

    def updates_for(self, rows: int, f: int) -> int:
        return (rows - 1) * self.s + 1


def _mixed(mixing: Tensor, updates: Tensor) -> Tensor:
    """`mixing @ updates`. Many updates share their neighbours, and such rows are computed once."""
    if not updates.is_cpu or len(blocks := column_blocks(*updates.shape)) == 1:
        return mixing @ updates
    result = allocate(updates, *updates.shape)
    weights, values, output = mixing.numpy(), updates.numpy(), result.numpy()
    places: dict[bytes, int] = {}
    sources = [places.setdefault(row.tobytes(), len(places)) for row in weights]
    distinct = weights[np.unique(sources, return_index=True)[1]]

    def mix(share: Sequence[slice]) -> None:
        for columns in share:
            np.matmul(distinct, values[:, columns], out=output[: len(distinct), columns])

    in_threads(mix, blocks)
    # No source is later than its row, so going backwards overwrites none that is still needed.
    for row, source in reversed(list(enumerate(sources))):
        if row != source:
            output[row] = output[source]
    return result


def _clipped(updates: Tensor, norms: np.ndarray, bound: float) -> Mixed:
    scales = torch.from_numpy(clipping_scales(norms, bound)).type_as(updates)
    clipped = torch.mul(updates, scales[:, None], out=allocate(updates, *updates.shape))
    return Mixed(clipped, scales.diag())
