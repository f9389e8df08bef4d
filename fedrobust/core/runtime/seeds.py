"""Every random draw comes from (seed, purpose, round, client), never from global state."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

DRAWS_PER_BLOCK = 4096


def stream(seed: int, purpose: str, round: int = 0, client: int = 0) -> np.random.Generator:
    return np.random.default_rng([seed, zlib.crc32(purpose.encode()), round, client])


class RoundDraws:
    """`width` uniform numbers a round for one client.

    Starting a stream costs as much as a small model's gradient, so one stream serves a block of
    rounds. A round's numbers do not depend on which other rounds were asked for.
    """

    def __init__(self, seed: int, purpose: str, client: int, width: int) -> None:
        self._seed, self._purpose, self._client = seed, purpose, client
        self._shape = (max(1, DRAWS_PER_BLOCK // max(width, 16)), width)
        self._block = -1
        self._draws = np.empty(0)

    def onward(self, round: int) -> np.ndarray:
        """A row for this round, and for each later one in its block."""
        block, row = divmod(round, self._shape[0])
        if block != self._block:
            source = stream(self._seed, self._purpose, block, self._client)
            self._block, self._draws = block, source.random(self._shape)
        return self._draws[row:]


@contextmanager
def torch_seeded_from(source: np.random.Generator, device: torch.device) -> Iterator[None]:
    """Seed code that can only use torch's global generator, and put the generator back after."""
    seed = int(source.integers(2**63))
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield


def uniform_rows(
    streams: Sequence[np.random.Generator],
    counts: Sequence[int],
    shape: Sequence[int],
    like: Tensor,
) -> Tensor:
    """`clients x samples x shape` numbers in [0, 1). Padding draws none, so it shifts no stream."""
    values = np.zeros((len(counts), max(counts), *shape), np.float32)
    for source, count, row in zip(streams, counts, values, strict=True):
        source.random(dtype=np.float32, out=row[:count])
    return torch.from_numpy(values).to(like)
