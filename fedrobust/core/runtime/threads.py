"""Shares independent pieces of work between the cores."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch

from fedrobust.core.runtime.tuning import cores, numpy_blas

# Python between the operations runs one thread at a time, so more would only queue.
MAX_THREADS = 8


def side_by_side[Item, Done](work: Callable[[Item], Done], items: Sequence[Item]) -> list[Done]:
    """A core for each piece beats all cores on each operation, when operations are small."""
    size, threads = min(cores(), len(items), MAX_THREADS), torch.get_num_threads()
    if size <= 1:
        return list(map(work, items))
    pool = ThreadPoolExecutor(size)
    try:
        torch.set_num_threads(1)
        return list(pool.map(work, items))
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)


def in_threads[Item, Done](
    work: Callable[[Sequence[Item]], Done], parts: Sequence[Item]
) -> list[Done]:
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
