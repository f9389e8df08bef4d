"""Sorting networks, which order every column of a few long rows by element-wise min and max."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np


class Network(NamedTuple):
    """Each step is (function, source, source, target).

    Those are indices into the `count` input rows followed by `count + 1` rows of scratch. The
    `kept` rows of the result end up first in the scratch.
    """

    steps: list[tuple[np.ufunc, int, int, int]]
    kept: int

    def __call__(self, rows: Iterable[np.ndarray], scratch: np.ndarray) -> np.ndarray:
        slots = [*rows, *scratch]
        for function, first, second, target in self.steps:
            function(slots[first], slots[second], out=slots[target])
        return scratch[: self.kept]


@lru_cache(64)
def network(count: int, trim: int | None) -> Network:
    """Sorts two or more rows. Given `trim`, it only drops that many at each end, and is shorter."""
    return _placed(_comparisons(count, trim), count, range(trim or 0, count - (trim or 0)))


@lru_cache(64)
def exchanges(count: int, trim: int | None) -> np.ndarray:
    """The same network as pairs of rows, of which the first takes the lesser value."""
    return np.array([own[:2] for own in _comparisons(count, trim)], np.uint32).reshape(-1, 2)


def _comparisons(count: int, trim: int | None) -> list[tuple[int, int, bool, bool]]:
    roles: list[object] = [None] * count
    for rank in range(trim or 0, count - (trim or 0)):
        roles[rank] = rank if trim is None else "kept"
    return _needed(list(_both_ends(count) if trim == 1 else _pairwise(count)), roles)


def _pairwise(count: int) -> Iterator[tuple[int, int]]:
    """Parberry's network, which has less left after pruning than Batcher's."""
    strides = [1 << bit for bit in range((count - 1).bit_length())]
    for stride in strides:
        yield from ((low, low + stride) for low in range(count - stride) if not low & stride)
    for stride in reversed(strides):
        for gap in (wider - stride for wider in reversed(strides) if wider > stride):
            yield from ((low, low + gap) for low in range(count - gap) if low & stride)


def _both_ends(count: int) -> Iterator[tuple[int, int]]:
    """Finds the least among the lesser of each pair, and the greatest among the greater."""
    last = count - 1
    yield from ((low, last - low) for low in range(count // 2))
    yield from ((0, high) for high in range(1, (count + 1) // 2))
    yield from ((low, last) for low in range(count // 2, last))


def _needed(
    comparisons: list[tuple[int, int]], roles: list[object]
) -> list[tuple[int, int, bool, bool]]:
    """The comparisons that matter, and whether their lesser and their greater value do.

    Working backwards, values of one role can be swapped freely, and those of none are unused.
    """
    needed = []
    for low, high in reversed(comparisons):
        if roles[low] != roles[high]:
            needed.append((low, high, roles[low] is not None, roles[high] is not None))
            roles[low], roles[high] = object(), object()
    return needed[::-1]


def _placed(needed: list[tuple[int, int, bool, bool]], count: int, kept: range) -> Network:
    """Writes over a source where it can, which is faster, but never over an input."""
    slots, free = list(range(count)), list(range(count, 2 * count + 1))
    steps: list[tuple[np.ufunc, int, int, int]] = []
    for low, high, lesser, greater in needed:
        sources = slots[low], slots[high]
        if lesser:
            slots[low] = free.pop()
            steps.append((np.minimum, *sources, slots[low]))
        free += [slot for slot in sources if slot >= count]
        if greater:
            slots[high] = free.pop()
            steps.append((np.maximum, *sources, slots[high]))
    order = dict.fromkeys([*range(count), *(slots[rank] for rank in kept), *range(2 * count + 1)])
    place = {slot: index for index, slot in enumerate(order)}
    return Network([(step, place[a], place[b], place[c]) for step, a, b, c in steps], len(kept))
