"""What every architecture has."""

import math
from collections.abc import Callable
from functools import cache
from itertools import pairwise
from typing import Any

import torch
from torch import nn

from fedrobust.core.config.settings import Component
from fedrobust.core.runtime.capacity import free_bytes, in_units
from fedrobust.core.runtime.errors import InputError


class Model(Component):
    def build(self, shape: tuple[int, ...], classes: int) -> nn.Module:
        raise NotImplementedError

    @classmethod
    def adapt(cls, function: Any) -> type[Model]:
        if not callable(function):
            raise ValueError(f"expected a function of (shape, classes), got {function!r}")
        return _user_model(function)

    def _image_shape(self, shape: tuple[int, ...], min_side: int) -> tuple[int, int, int]:
        if len(shape) != 3 or min(shape[1:]) < min_side:
            raise InputError(
                f"{self.name} needs images of at least {min_side}x{min_side}, "
                f"but a sample has shape {shape}; use mlp or softmax"
            )
        return shape[0], shape[1], shape[2]


@cache
def _user_model(factory: Callable[[tuple[int, ...], int], Any]) -> type[Model]:
    class UserModel(Model):
        def build(self, shape: tuple[int, ...], classes: int) -> nn.Module:
            try:
                module = factory(shape, classes)
                if not isinstance(module, nn.Module):
                    raise TypeError(f"it returned {type(module).__name__}, not an nn.Module")
                # Also gives lazy layers their sizes.
                output = module.eval()(torch.zeros(2, *shape))
            except Exception as error:
                call = f"{self.name}({shape}, {classes})"
                raise InputError(f"{call} failed: {type(error).__name__}: {error}") from None
            if (got := getattr(output, "shape", type(output).__name__)) != (2, classes):
                raise InputError(f"must give {classes} logits a sample; 2 samples gave {got}")
            if not any(parameter.requires_grad for parameter in module.parameters()):
                raise InputError("has no parameters to train")
            return module

    return UserModel


def dense_stack(*widths: int) -> nn.Sequential:
    # The layers, and their flat copy.
    size = 2 * torch.float32.itemsize * sum(map(math.prod, pairwise(widths)))
    if size > (free := free_bytes(torch.device("cpu"))):
        raise InputError(f"needs {in_units(size)} of memory, and {in_units(free)} is free")
    layers: list[nn.Module] = [nn.Flatten()]
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return nn.Sequential(*layers[:-1])
