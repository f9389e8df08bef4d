"""Per-coordinate means of the middle values."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from fedrobust.core.numerics.blocks import allocate, column_blocks, row_mean
from fedrobust.core.runtime.threads import in_threads
from strategies.rules.networks import exchanges, network

MIN_WIDTH_FOR_A_NETWORK = 4096
MAX_NETWORK_STEPS_PER_ROW = 12
# Smaller matrices would not repay the import of Numba, and more rows are sorted faster.
MIN_VALUES_TO_COMPILE, MAX_ROWS_TO_COMPILE = 1 << 21, 512

Matrix = Any
"""An array on a CPU, where NumPy orders values far faster than torch, and a tensor elsewhere."""


def coordinate_median(updates: Tensor) -> Tensor:
    """For an even count, the mean of the middle two."""
    return middle_mean(updates, (len(updates) - 1) // 2)


def middle_mean(updates: Tensor, trim: int) -> Tensor:
    """The mean of each column without its `trim` least and `trim` greatest values.

    Extremes never enter a sum, where a huge one would wipe out the other values' digits.
    """
    return _per_column(_mean, updates, range(len(updates)), trim) if trim else row_mean(updates)


def mean_around_median(updates: Tensor, rows: Sequence[int], kept: int) -> Tensor:
    """Of these rows, the mean of each column's `kept` values nearest its median.

    A tie keeps the lesser value.
    """
    return _per_column(partial(_nearest_mean, kept=kept), updates, rows, None)


def _nearest_mean(ordered: Matrix, out: Matrix, kept: int) -> None:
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
    _mean(ordered[:kept], out)


def _mean(rows: Matrix, out: Matrix) -> None:
    if isinstance(rows, Tensor):
        out.copy_(row_mean(rows))
    else:
        np.einsum("i,ij->j", np.full(len(rows), 1 / len(rows), rows.dtype), rows, out=out)


def _per_column(
    reduce: Callable[[Matrix, Matrix], None], updates: Tensor, rows: Sequence[int], trim: int | None
) -> Tensor:
    """`reduce` gets a sorted copy of `rows`. Given `trim`, it gets their middle, in any order."""
    count, size = len(rows), updates.shape[1]
    chosen = slice(None) if count == len(updates) else list(rows)
    middle = slice(trim, count - (trim or 0))
    result = allocate(updates, size)
    if not updates.is_cpu:
        # A sort takes three times the memory of its input.
        for columns in column_blocks(count, size, on_cpu=False):
            reduce(updates[chosen, columns].sort(0).values[middle], result[columns])
        return result

    values, output, blocks = updates.numpy(), result.numpy(), column_blocks(count, size)
    width = min(size, blocks[0].stop)

    def by_sorting(share: Sequence[slice]) -> None:
        # Only contiguous values are sorted with vector instructions.
        scratch = np.empty((width, count), values.dtype)
        upright = np.empty((0 if trim else count, width), values.dtype)
        for columns in share:
            block = scratch[: size - columns.start]
            block[:] = values[chosen, columns].T
            block.sort()
            if trim:
                reduce(block.T[middle], output[columns])
            else:
                upright[:, : len(block)] = block.T
                reduce(upright[:, : len(block)], output[columns])

    def by_network(share: Sequence[slice]) -> None:
        order, scratch = network(count, trim), np.empty((count + 1, width), values.dtype)
        for columns in share:
            inputs = (values[row, columns] for row in rows)
            reduce(order(inputs, scratch[:, : size - columns.start]), output[columns])

    def by_compiled_network(share: Sequence[slice]) -> None:
        from strategies.rules.compiled_network import TILE, order_in_place

        scratch = np.zeros((count, width + -width % TILE), values.dtype)
        for columns in share:
            block = scratch[:, : len(output[columns])]
            block[:] = values[chosen, columns]
            order_in_place(scratch, exchanges(count, trim))
            reduce(block[middle], output[columns])

    if count * size >= MIN_VALUES_TO_COMPILE and count <= MAX_ROWS_TO_COMPILE:
        in_threads(by_compiled_network, blocks)
    elif _suits_a_network(count, width, trim):
        # Its steps are so short that threads would only queue for the interpreter.
        by_network(blocks)
    elif len(blocks) == 1:
        by_sorting(blocks)
    else:
        in_threads(by_sorting, blocks)
    return result


def _suits_a_network(count: int, width: int, trim: int | None) -> bool:
    if count < 2 or width < MIN_WIDTH_FOR_A_NETWORK:
        return False
    return len(network(count, trim).steps) <= MAX_NETWORK_STEPS_PER_ROW * count
