"""The models of Peng et al."""

import math
from typing import Annotated

from pydantic import Field
from torch import nn

from fedrobust.core.config.values import Count, OneOrMany
from fedrobust.core.models.base import Model, dense_stack


class Softmax(Model):
    """One linear layer: softmax regression."""

    name = "softmax"

    def build(self, shape: tuple[int, ...], classes: int) -> nn.Module:
        return dense_stack(math.prod(shape), classes)


class Mlp(Model):
    """Dense layers with ReLU (Peng et al.)."""

    name = "mlp"
    hidden: Annotated[tuple[Count, ...], OneOrMany] = Field(
        default=(50, 50), description="widths of the hidden layers"
    )

    def build(self, shape: tuple[int, ...], classes: int) -> nn.Module:
        return dense_stack(math.prod(shape), *self.hidden, classes)


class Cnn(Model):
    """Two 3x3 convolutions of 16 and 32 channels, then 128 dense units (Peng et al.)."""

    name = "cnn"

    def build(self, shape: tuple[int, ...], classes: int) -> nn.Module:
        channels, height, width = self._image_shape(shape, min_side=4)
        # Pooling before the ReLU computes the same function on a quarter of the values.
        return nn.Sequential(
            *(nn.Conv2d(channels, 16, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()),
            *(nn.Conv2d(16, 32, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()),
            *dense_stack(32 * (height // 4) * (width // 4), 128, classes),
        )
