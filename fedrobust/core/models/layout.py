"""Where each of a model's tensors sits in its flat weight vector."""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn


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
    """Parameters come first, then buffers such as BatchNorm statistics.

    `aliases` maps each further name of a tied tensor to its first.
    """

    def __init__(
        self,
        state: Mapping[str, Tensor],
        buffers: Collection[str] = (),
        aliases: Mapping[str, str] | None = None,
    ) -> None:
        self.names = list(state)
        self._aliases = aliases or {}
        self.parameters: list[Entry] = []
        self.buffers: list[Entry] = []
        self.size = 0
        distinct = [name for name in state if name not in self._aliases]
        for name in sorted(distinct, key=buffers.__contains__):
            shape = tuple(state[name].shape)
            entry = Entry(name, shape, state[name].dtype, self.size, self.size + math.prod(shape))
            (self.buffers if name in buffers else self.parameters).append(entry)
            self.size = entry.stop
        self.entries = self.parameters + self.buffers
        self._sizes = [entry.stop - entry.start for entry in self.entries]
        self.parameter_count = self.buffers[0].start if self.buffers else self.size
        wide = any(entry.dtype == torch.float64 for entry in self.entries)
        self.dtype = torch.float64 if wide else torch.float32

    @classmethod
    def of_module(cls, module: nn.Module) -> Layout:
        """A frozen parameter counts as a buffer, which no optimiser or weight decay touches."""
        state = module.state_dict(keep_vars=True)
        first = {id(tensor): name for name, tensor in reversed(state.items())}
        aliases = {name: first[id(t)] for name, t in state.items() if first[id(t)] != name}
        return cls(state, {name for name, t in state.items() if not t.requires_grad}, aliases)

    def views(self, flat: Tensor) -> list[Tensor]:
        """Every entry's `view`, in fewer operations."""
        parts, clients = flat.split_with_sizes(self._sizes, -1), flat.shape[:-1]
        return [
            part if len(entry.shape) == 1 else part.view((*clients, *entry.shape))
            for entry, part in zip(self.entries, parts, strict=True)
        ]

    def flatten(self, state: Mapping[str, Tensor]) -> Tensor:
        return torch.cat([state[e.name].detach().reshape(-1).to(self.dtype) for e in self.entries])

    def unflatten(self, flat: Tensor) -> dict[str, Tensor]:
        """A state dict of copies, in the model's own order and dtypes."""
        entries = {entry.name: entry for entry in self.entries}
        return {name: entries[self._aliases.get(name, name)].copy(flat) for name in self.names}
