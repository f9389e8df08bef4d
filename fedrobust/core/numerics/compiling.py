"""Has Numba compile a loop for each set of sizes, and keep the code on disk."""

import zlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from filelock import FileLock

Arrays = Sequence[np.ndarray]
LANES = Path(__file__).with_name("pooled_convolution") / "lanes.py"


def compiled(loop: Callable[..., None]) -> Callable[[Arrays, tuple[int, ...]], None]:
    """The loop takes contiguous arrays, and then sizes that become constants."""
    # Numba's cache notices a change to the loop's own file only, and files it under its name.
    loop.__qualname__ += f"_{zlib.crc32(LANES.read_bytes()):08x}"
    function: Any = numba.njit(nogil=True)(loop)
    lock: AbstractContextManager[Any] = nullcontext()
    with suppress(RuntimeError):  # With no folder to write to, each process compiles for itself.
        function.enable_caching()
        # Two processes could otherwise give different code the same file name.
        lock = FileLock(Path(function.stats.cache_path, "loops.lock"))

    @cache
    def specialised(forms: tuple[tuple[np.dtype, int], ...], sizes: tuple[int, ...]) -> Any:
        arrays = [numba.types.Array(numba.from_dtype(dtype), axes, "C") for dtype, axes in forms]
        with lock:
            return function.compile((*arrays, *map(numba.types.literal, sizes)))

    def run(arrays: Arrays, sizes: tuple[int, ...]) -> None:
        specialised(tuple((own.dtype, own.ndim) for own in arrays), sizes)(*arrays, *sizes)

    return run
