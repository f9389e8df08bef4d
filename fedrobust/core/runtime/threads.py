"""Shares independent pieces of work between the cores."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait

import torch

from fedrobust.core.runtime.tuning import MAX_THREADS, cores, helpers, numpy_blas, on_one_core


def side_by_side[Item, Done](work: Callable[[Item], Done], items: Sequence[Item]) -> list[Done]:
    """A core for each piece beats all cores on each operation, when operations are small."""
    if min(cores(), len(items)) <= 1:
        return list(map(work, items))
    return on_one_thread_each(work, items)


def on_one_thread_each[Item, Done](
    work: Callable[[Item], Done], items: Sequence[Item]
) -> list[Done]:
    """Even a lone piece, so that no result depends on how many there are."""
    size, threads = min(cores(), len(items), MAX_THREADS), torch.get_num_threads()
    done, waiting = {}, iter(list(enumerate(items)))

    def take_turns() -> None:
        torch.set_num_threads(1)
        try:
            with on_one_core():
                for place, item in waiting:
                    done[place] = work(item)
        finally:
            deque(waiting, 0)  # After a fault, no thread begins another piece.

    with helpers() as pool:
        others = [pool.submit(take_turns) for _ in range(size - 1)]
        try:
            take_turns()
        finally:
            wait(others)
            torch.set_num_threads(threads)
    for other in others:
        other.result()
    return [done[place] for place in range(len(items))]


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
