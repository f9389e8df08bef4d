"""Two numbers a tensor, which tell its values from others but forgive a machine's rounding."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

WIDTH = 4096
TOLERANCE = 1e-6

Sketches = Mapping[str, Sequence[float]]


def sketches(tensors: Mapping[str, object]) -> dict[str, list[float]]:
    return {name: _sketch(own) for name, own in tensors.items() if isinstance(own, Tensor)}


def differing_tensor(ours: Sketches, theirs: Sketches) -> str | None:
    for name in {**ours, **theirs}:
        if name not in ours or name not in theirs:
            return name
        if math.dist(ours[name], theirs[name]) > TOLERANCE * ours[name][1]:
            return name
    return None


def _sketch(tensor: Tensor) -> list[float]:
    """Its projection on a fixed irregular direction, and its length."""
    values = tensor.detach().to_dense().to("cpu", torch.float64).nan_to_num(2, 3, -3).reshape(-1)
    rows = torch.nn.functional.pad(values, (0, -len(values) % WIDTH)).view(-1, WIDTH)
    return [(_direction(len(rows)) @ rows @ _direction(WIDTH)).item(), values.norm().item()]


def _direction(size: int) -> Tensor:
    # The legacy generator's numbers never change between NumPy's releases.
    source = np.random.RandomState(size)
    return torch.from_numpy(source.uniform(0.5, 1.5, size) * source.choice([-1, 1], size))
