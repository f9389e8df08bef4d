"""Layers that the built-in models add to PyTorch's."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class Normalize(nn.Module):
    """Per-channel standardisation. It is part of the model, so inputs stay in pixel units."""

    scale: Tensor
    shift: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float], sample_axes: int) -> None:
        super().__init__()
        shape = (-1, *[1] * (sample_axes - 1))
        scale = 1 / torch.tensor(std).view(shape)
        self._only_scale = scale.item() if len(std) == 1 else None
        self.register_buffer("scale", scale, persistent=False)
        self.register_buffer("shift", -torch.tensor(mean).view(shape) * scale, persistent=False)

    def forward(self, inputs: Tensor) -> Tensor:
        if self._only_scale is not None:
            return torch.add(self.shift, inputs, alpha=self._only_scale)
        return (inputs * self.scale).add_(self.shift)


class SeededDropout(nn.Module):
    """Drops features, or whole channels, by uniform numbers that the caller supplies.

    The numbers come from a client's own stream, so they are the same on any engine or device.
    """

    uniform: Tensor | None

    def __init__(self, probability: float, units: int) -> None:
        super().__init__()
        self.probability, self.units = probability, units
        self.register_buffer("uniform", None, persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        uniform = self.uniform
        if uniform is None:
            if not self.training:
                return values
            uniform = torch.rand(len(values), self.units, device=values.device)
        return self.dropped(values, uniform)

    def dropped(self, values: Tensor, uniform: Tensor) -> Tensor:
        mask = (uniform >= self.probability).to(values.dtype) / (1 - self.probability)
        return values * mask.view(*mask.shape, *[1] * (values.ndim - 2))
