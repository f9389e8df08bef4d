"""Random changes to training images."""

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import pad

from fedrobust.core.config.settings import Component
from fedrobust.core.config.values import Count

DRAWS_PER_IMAGE = 2


class Augmentation(Component):
    def apply(self, images: Tensor, uniform: Tensor) -> Tensor:
        """`uniform` has `DRAWS_PER_IMAGE` numbers in [0, 1) for each image."""
        raise NotImplementedError


class Crop(Augmentation):
    """Pad with black, and cut out a window of the original size at random."""

    name = "crop"
    padding: Count = Field(default=4, le=256, description="pixels added on each side")

    def apply(self, images: Tensor, uniform: Tensor) -> Tensor:
        count, _, height, width = images.shape
        windows = pad(images, [self.padding] * 4).unfold(2, height, 1).unfold(3, width, 1)
        top, left = (uniform.double() * (2 * self.padding + 1)).long().T
        return windows[torch.arange(count, device=images.device), :, top, left]


class Flip(Augmentation):
    """Mirror half of the images, left to right."""

    name = "flip"

    def apply(self, images: Tensor, uniform: Tensor) -> Tensor:
        return torch.where(uniform[:, 0].view(-1, 1, 1, 1) < 0.5, images.flip(-1), images)
