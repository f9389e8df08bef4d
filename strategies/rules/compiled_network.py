"""Runs a sorting network in compiled code, on tiles of columns that stay in the nearest cache."""

import numpy as np

from fedrobust.core.numerics.compiling import compiled

TILE = 128


def order_in_place(block: np.ndarray, pairs: np.ndarray) -> None:
    """`block` is contiguous, and its width a multiple of `TILE`."""
    _exchange([block, pairs], (TILE,))


@compiled
def _exchange(block: np.ndarray, pairs: np.ndarray, width: int) -> None:
    tile = np.empty((len(block), width), block.dtype)
    for start in range(0, block.shape[1], width):
        for row in range(len(block)):
            whole = block[row, start:]
            for column in range(width):
                tile[row, column] = whole[column]
        for step in range(len(pairs)):
            low, high = pairs[step, 0], pairs[step, 1]
            for column in range(width):
                one, other = tile[low, column], tile[high, column]
                tile[low, column] = one if one < other else other
                tile[high, column] = other if one < other else one
        for row in range(len(block)):
            whole = block[row, start:]
            for column in range(width):
                whole[column] = tile[row, column]
