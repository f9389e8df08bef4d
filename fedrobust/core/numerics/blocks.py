"""Work on a large matrix: blocks whose temporaries stay in cache, and fresh memory."""

import math

import numpy as np
import torch
from torch import Tensor

VALUES_PER_BLOCK = 1 << 19
VALUES_PER_GPU_BLOCK = 1 << 26
MIN_WIDTH = 256
MIN_VALUES_FOR_HUGE_PAGES = 1 << 20


def column_blocks(count: int, size: int, on_cpu: bool = True) -> list[slice]:
    """One or more slices of a count x size matrix."""
    width = max(MIN_WIDTH, (VALUES_PER_BLOCK if on_cpu else VALUES_PER_GPU_BLOCK) // count)
    return [slice(start, start + width) for start in range(0, size or 1, width)]


def allocate(like: Tensor, *shape: int) -> Tensor:
    """`like.new_empty`. NumPy asks for huge pages, which are far quicker to fill the first time."""
    if math.prod(shape) < MIN_VALUES_FOR_HUGE_PAGES or not like.is_cpu:
        return like.new_empty(shape)
    return torch.from_numpy(np.empty(shape, like.numpy().dtype))


def combination(weights: Tensor, updates: Tensor) -> Tensor:
    """`weights @ updates`, for one weight a row."""
    if (size := updates.shape[1]) < MIN_VALUES_FOR_HUGE_PAGES:
        return weights.matmul(updates)
    return torch.mv(updates.T, weights, out=allocate(updates, size))


def row_mean(updates: Tensor) -> Tensor:
    """Each row is scaled first, so that the sum cannot overflow."""
    return combination(updates.new_full((len(updates),), 1 / len(updates)), updates)


def sampled_columns(updates: Tensor, count: int, source: np.random.Generator) -> Tensor:
    """`count` distinct columns, or all if there are no more."""
    if count >= updates.shape[1]:
        return updates
    return updates[:, np.sort(source.choice(updates.shape[1], count, replace=False))]
