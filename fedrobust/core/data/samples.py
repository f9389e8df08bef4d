"""Labelled samples as tensors."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fedrobust.core.numerics.constants import constant
from fedrobust.core.runtime.seeds import stream

TEST_SHARE = 0.2
PIXEL_BOUNDS = (0.0, 1.0)

Bounds = tuple[float, float]


@dataclass(frozen=True)
class Samples:
    """Inputs, with images channels first, and class indices.

    Pixels stay as bytes, a quarter of the memory, until `inputs` scales them to [0, 1].
    """

    stored: Tensor
    labels: Tensor

    @classmethod
    def from_arrays(cls, inputs: np.ndarray, labels: np.ndarray) -> Samples:
        stored = torch.from_numpy(np.ascontiguousarray(inputs))
        return cls(stored, torch.from_numpy(labels.astype(np.int64)))

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice | np.ndarray) -> Samples:
        if isinstance(rows, slice):
            return Samples(self.stored[rows], self.labels[rows])
        index = torch.from_numpy(rows).to(self.labels.device)
        return Samples(self.stored.index_select(0, index), self.labels.index_select(0, index))

    def where(self, mask: Tensor) -> Samples:
        return Samples(self.stored[mask], self.labels[mask])

    def chunks(self, size: int) -> Iterator[Samples]:
        return (self[start : start + size] for start in range(0, len(self), size))

    @property
    def inputs(self) -> Tensor:
        if self.stored.dtype != torch.uint8:
            return self.stored
        return self.stored.float().div_(constant(255, torch.float32))

    def to(self, device: torch.device) -> Samples:
        return Samples(self.stored.to(device), self.labels.to(device))


def held_out_share(groups: np.ndarray, share: float, purpose: str) -> np.ndarray:
    """Marks a share of each group, the same for every run seed so that runs compare."""
    source = stream(0, purpose)
    held_out = np.zeros(len(groups), bool)
    for group in np.unique(groups):
        members = source.permutation(np.flatnonzero(groups == group))
        held_out[members[: round(share * len(members))]] = True
    return held_out


@dataclass(frozen=True)
class Dataset:
    """`columns` names the features, if they have names."""

    train: Samples
    test: Samples
    classes: tuple[str, ...]
    validation: Samples | None = None
    columns: tuple[str, ...] = ()

    @classmethod
    def with_held_out_test(cls, samples: Samples, classes: tuple[str, ...]) -> Dataset:
        held_out = held_out_share(samples.labels.numpy(), TEST_SHARE, "test split")
        return cls(samples[np.flatnonzero(~held_out)], samples[np.flatnonzero(held_out)], classes)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.train.stored.shape[1:])

    def to(self, device: torch.device) -> Dataset:
        validation = self.validation and self.validation.to(device)
        return replace(
            self, train=self.train.to(device), test=self.test.to(device), validation=validation
        )

    @cached_property
    def checksum(self) -> str:
        value = 0
        for part in filter(None, (self.train, self.test, self.validation)):
            for tensor in (part.stored, part.labels):
                value = zlib.crc32(tensor.cpu().numpy().data, value)
        return f"{value:08x}"
