"""The models of Zhou et al."""

from torch import nn

from fedrobust.core.models.base import Model
from fedrobust.core.models.layers import SeededDropout


class SmallCnn(Model):
    """Two 5x5 convolutions of 10 and 20 channels and 50 dense units, with dropout (Zhou et al.)."""

    name = "small-cnn"

    def build(self, shape: tuple[int, ...], classes: int) -> nn.Module:
        channels, *sides = self._image_shape(shape, min_side=16)
        height, width = (((side - 4) // 2 - 4) // 2 for side in sides)
        # Dropping a channel after pooling computes the same function on a quarter of the values.
        return nn.Sequential(
            *(nn.Conv2d(channels, 10, 5), nn.MaxPool2d(2), nn.ReLU()),
            *(nn.Conv2d(10, 20, 5), nn.MaxPool2d(2), nn.ReLU(), SeededDropout(0.5, 20)),
            *(nn.Flatten(), nn.Linear(20 * height * width, 50), nn.ReLU(), SeededDropout(0.5, 50)),
            nn.Linear(50, classes),
        )


class CifarCnn(Model):
    """Six 3x3 convolutions with BatchNorm, then 1024 and 512 dense units (Zhou et al.)."""

    name = "cifar-cnn"

    def build(self, shape: tuple[int, ...], classes: int) -> nn.Module:
        channels, height, width = self._image_shape(shape, min_side=8)
        features = 256 * (height // 8) * (width // 8)
        return nn.Sequential(
            *_block(channels, 32, 64),
            *(*_block(64, 128, 128), SeededDropout(0.05, 128)),
            *_block(128, 256, 256),
            *(nn.Flatten(), SeededDropout(0.1, features), nn.Linear(features, 1024), nn.ReLU()),
            *(nn.Linear(1024, 512), nn.ReLU(), SeededDropout(0.1, 512), nn.Linear(512, classes)),
        )


def _block(inputs: int, middle: int, outputs: int) -> list[nn.Module]:
    return [
        *(nn.Conv2d(inputs, middle, 3, padding=1), nn.BatchNorm2d(middle), nn.ReLU()),
        *(nn.Conv2d(middle, outputs, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()),
    ]
