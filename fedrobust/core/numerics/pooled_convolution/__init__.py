"""A narrow convolution, and the 2x2 max pooling and ReLU after it, as one operation on a CPU.

Pooling passes an error to one place in four, and the ReLU stops many of those. Convolution
libraries multiply all these zeros, where the backward pass here visits only the rest.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

FUSED_LAYERS = 3
MAX_FILTERS = 32
MAX_KERNEL_ROW = 128


def can_fuse(layers: Sequence[nn.Module]) -> bool:
    """Pooling and a ReLU give the same in either order."""
    layer, *following = layers
    pools = [repr(each) for each in following if not isinstance(each, nn.ReLU)]
    if not isinstance(layer, nn.Conv2d) or len(following) != 2 or pools != [repr(nn.MaxPool2d(2))]:
        return False
    ordinary = (layer.stride, layer.dilation, layer.groups) == ((1, 1), (1, 1), 1)
    padded = layer.padding_mode == "zeros" and not isinstance(layer.padding, str)
    return is_narrow(layer.weight.shape) and ordinary and padded and layer.bias is not None


def is_narrow(weight_shape: Sequence[int]) -> bool:
    filters, channels, _, columns = weight_shape
    return filters <= MAX_FILTERS and channels * columns <= MAX_KERNEL_ROW


def pooled_convolution(images: Tensor, weight: Tensor, bias: Tensor, padding: Any) -> Tensor:
    """`relu(max_pool2d(conv2d(images, weight, bias, padding=padding), 2))`."""
    return _Pooled.apply(images, weight, bias, padding)


class _Pooled(torch.autograd.Function):
    """It imports the passes late, so that other models do not wait for Numba."""

    @staticmethod
    def forward(context: Any, images: Tensor, weight: Tensor, bias: Tensor, padding: Any) -> Tensor:
        from fedrobust.core.numerics.pooled_convolution.passes import PooledPass

        own = context.own = PooledPass(images.numpy(force=True), weight.numpy(force=True), padding)
        # Only so that an estimate of autograd's memory counts them.
        context.save_for_backward(torch.from_numpy(own.images), torch.from_numpy(own.corners))
        return torch.from_numpy(own.forward(bias.numpy(force=True)))

    @staticmethod
    @once_differentiable
    def backward(context: Any, errors: Tensor) -> tuple[Tensor | None, ...]:
        to_images, to_weight, to_bias, _ = context.needs_input_grad
        gradients = context.own.backward(errors.numpy(), to_images, to_weight or to_bias)
        return *(None if each is None else torch.from_numpy(each) for each in gradients), None
