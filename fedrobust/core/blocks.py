"""Work on a large matrix: blocks whose temporaries stay in cache, threads, and fresh memory."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from fedrobust.core.tuning import numpy_blas

VALUES_PER_BLOCK = 1 << 19
MIN_WIDTH = 256
MIN_VALUES_FOR_HUGE_PAGES = 1 << 20

Part = TypeVar("Part")
Result = TypeVar("Result")


def column_blocks(count: int, size: int) -> list[slice]:
    """One or more slices of a count x size matrix."""
    width = max(MIN_WIDTH, VALUES_PER_BLOCK // count)
    return [slice(start, start + width) for start in range(0, size or 1, width)]


def in_threads(work: Callable[[Sequence[Part]], Result], parts: Sequence[Part]) -> list[Result]:
    """Deal the parts of some NumPy work over as many threads as torch may use.

    NumPy's BLAS starts no threads of its own meanwhile: they and torch's would take turns to spin.
    """
    threads = min(torch.get_num_threads(), len(parts))
    with numpy_blas().limit(limits=1):
        if threads <= 1:
            return [work(parts)]
        with ThreadPoolExecutor(threads - 1) as pool:
            others = pool.map(work, (parts[first::threads] for first in range(1, threads)))
            return [work(parts[::threads]), *others]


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
