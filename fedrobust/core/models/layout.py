"""Where each of a model's tensors sits in its flat weight vector."""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

import torch
from torch import Tensor


class Entry(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: torch.dtype
    start: int
    stop: int

    def view(self, flat: Tensor) -> Tensor:
        """This entry within `flat`, keeping any leading client axis."""
        values = flat[..., self.start : self.stop]
        return values if len(self.shape) == 1 else values.view((*flat.shape[:-1], *self.shape))

    def copy(self, flat: Tensor) -> Tensor:
        """A copy in the model's own dtype, so that a counter is an integer again."""
        values = self.view(flat) if self.dtype.is_floating_point else self.view(flat).round()
        return values.to(self.dtype, copy=True)


class Layout:
    """Trainable parameters come first, then buffers such as BatchNorm statistics."""

    def __init__(self, state: Mapping[str, Tensor], buffers: Collection[str] = ()) -> None:
        self.parameters: list[Entry] = []
        self.buffers: list[Entry] = []
        self.size = 0
        for name in sorted(state, key=buffers.__contains__):
            shape = tuple(state[name].shape)
            entry = Entry(name, shape, state[name].dtype, self.size, self.size + math.prod(shape))
            (self.buffers if name in buffers else self.parameters).append(entry)
            self.size = entry.stop
        self.entries = self.parameters + self.buffers
        self._parameter_sizes = [entry.stop - entry.start for entry in self.parameters]
        self._buffer_sizes = [entry.stop - entry.start for entry in self.buffers]
        self.parameter_count = self.buffers[0].start if self.buffers else self.size
        wide = any(entry.dtype == torch.float64 for entry in self.entries)
        self.dtype = torch.float64 if wide else torch.float32

    def parameter_views(self, parameters: Tensor) -> list[Tensor]:
        """Every parameter's `view`, in fewer operations."""
        return _views(parameters, self.parameters, self._parameter_sizes)

    def buffer_views(self, buffers: Tensor) -> list[Tensor]:
        return _views(buffers, self.buffers, self._buffer_sizes)

    def flatten(self, state: Mapping[str, Tensor]) -> Tensor:
        return torch.cat([state[e.name].detach().reshape(-1).to(self.dtype) for e in self.entries])

    def unflatten(self, flat: Tensor) -> dict[str, Tensor]:
        """Copies, in their own dtypes."""
        return {entry.name: entry.copy(flat) for entry in self.entries}


def _views(flat: Tensor, entries: list[Entry], sizes: list[int]) -> list[Tensor]:
    parts, clients = flat.split_with_sizes(sizes, -1), flat.shape[:-1]
    return [
        part if len(entry.shape) == 1 else part.view((*clients, *entry.shape))
        for entry, part in zip(entries, parts, strict=True)
    ]
