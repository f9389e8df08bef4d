"""Per-coordinate means of the middle values."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedrobust.core.blocks import column_blocks
from strategies.rules.networks import network

MIN_WIDTH_FOR_A_NETWORK = 4096
MAX_NETWORK_STEPS_PER_ROW = 12

Matrix = Any
"""An array on a CPU, where NumPy orders values far faster than torch, and a tensor elsewhere."""


def coordinate_median(updates: Tensor) -> Tensor:
    """For an even count, the mean of the middle two."""
    return middle_mean(updates, (len(updates) - 1) // 2)


def middle_mean(updates: Tensor, trim: int) -> Tensor:
    """The mean of each column without its `trim` least and `trim` greatest values.

    Extremes never enter a sum, where a huge one would wipe out the other values' digits.
    """
    return _per_column(_mean, updates, range(len(updates)), trim) if trim else _mean(updates)


def mean_around_median(updates: Tensor, rows: Sequence[int], kept: int) -> Tensor:
    """Of these rows, the mean of each column's `kept` values nearest its median.

    A tie keeps the lesser value.
    """
    return _per_column(partial(_nearest_mean, kept=kept), updates, rows, None)


def _nearest_mean(ordered: Matrix, kept: int) -> Matrix:
    """The nearest values are consecutive, so they include one of any that are `kept` apart."""
    count = len(ordered)
    median = ordered[(count - 1) // 2] / 2 + ordered[count // 2] / 2
    for start in range(kept, count, kept):
        upper = ordered[start : start + kept]
        lower = ordered[: len(upper)]
        with np.errstate(over="ignore"):
            nearer = upper - median < median - lower
        # As exact as `where`, which branches on each value and is several times slower.
        lower *= ~nearer
        upper *= nearer
        lower += upper
    return _mean(ordered[:kept])


def _mean(rows: Matrix) -> Matrix:
    """Each value is scaled first, so that the sum cannot overflow."""
    if isinstance(rows, Tensor):
        return rows.new_full((len(rows),), 1 / len(rows)) @ rows
    return np.einsum("i,ij->j", np.full(len(rows), 1 / len(rows), rows.dtype), rows)


def _per_column(
    reduce: Callable[[Matrix], Matrix], updates: Tensor, rows: Sequence[int], trim: int | None
) -> Tensor:
    """`reduce` gets a sorted copy of `rows`. Given `trim`, it gets their middle, in any order."""
    count, size = len(rows), updates.shape[1]
    chosen = slice(None) if count == len(updates) else list(rows)
    middle = slice(trim, count - (trim or 0))
    if not updates.is_cpu:
        return reduce(updates[chosen].sort(0).values[middle])

    values, blocks = updates.numpy(), column_blocks(count, size)
    width = min(size, blocks[0].stop)

    def by_sorting(columns: slice) -> np.ndarray:
        # Only contiguous values are sorted with vector instructions.
        block = values[chosen, columns].T.copy()
        block.sort()
        return reduce(block.T[middle] if trim else block.T.copy())

    if _suits_a_network(count, width, trim):
        order, scratch = network(count, trim), np.empty((count + 1, width), values.dtype)
        parts = [
            reduce(order((values[row, part] for row in rows), scratch[:, : size - part.start]))
            for part in blocks
        ]
    elif (threads := min(torch.get_num_threads(), len(blocks))) > 1:
        with ThreadPoolExecutor(threads) as pool:
            parts = list(pool.map(by_sorting, blocks))
    else:
        parts = list(map(by_sorting, blocks))
    return torch.from_numpy(np.concatenate(parts) if len(parts) > 1 else parts[0])


def _suits_a_network(count: int, width: int, trim: int | None) -> bool:
    if count < 2 or width < MIN_WIDTH_FOR_A_NETWORK:
        return False
    return len(network(count, trim).steps) <= MAX_NETWORK_STEPS_PER_ROW * count
