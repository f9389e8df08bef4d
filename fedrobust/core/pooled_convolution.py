"""A narrow convolution and the 2x2 max pooling after it, as matrix products on a CPU.

Convolution libraries vectorise over channels, and waste most of each vector when there are few.
Here values lie as `width x channels x height x batch`, so vectors run along the batch. After one
copy for each of the kernel's rows, all that an output column needs is a matrix already in place.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

MAX_CHANNELS = 32
VECTOR_WIDTH = 8
BATCH_LAST = (3, 1, 2, 0)


def can_fuse(layer: nn.Module, following: nn.Module | None) -> bool:
    if not (isinstance(layer, nn.Conv2d) and isinstance(following, nn.MaxPool2d)):
        return False
    narrow = layer.out_channels < MAX_CHANNELS and layer.out_channels % VECTOR_WIDTH != 0
    ordinary = (layer.stride, layer.dilation, layer.groups) == ((1, 1), (1, 1), 1)
    padded = layer.padding_mode == "zeros" and not isinstance(layer.padding, str)
    halving = repr(following) == repr(nn.MaxPool2d(2))
    return narrow and ordinary and padded and halving and layer.bias is not None


def pooled_convolution(images: Tensor, weight: Tensor, bias: Tensor, padding: Any) -> Tensor:
    """`max_pool2d(conv2d(images, weight, bias, padding=padding), 2)`."""
    values, (rows, columns) = images.permute(BATCH_LAST).contiguous(), padding
    if rows or columns:
        values = nn.functional.pad(values, (0, 0, rows, rows, 0, 0, columns, columns))
    return _Pooled.apply(values, weight, bias).permute(BATCH_LAST)


class _Pooled(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        filters, _, kernel_height, kernel_width = weight.shape
        width = (len(values) - kernel_width + 1) // 2
        height = (values.shape[2] - kernel_height + 1) // 2
        shifted = values.unfold(2, 2 * height, 1)[:, :, :kernel_height]
        lowered = shifted.permute(0, 2, 1, 4, 3).contiguous()
        kernel = weight.permute(0, 3, 2, 1).reshape(filters, -1)
        windows = _windows(lowered, kernel_width, 2 * width)
        convolved = torch.bmm(kernel.expand(2 * width, -1, -1), windows)

        left, right = convolved.view(width, 2, filters, height, 2, -1).unbind(1)
        across = torch.maximum(left, right)
        upper, lower = across.unbind(3)
        pooled = torch.maximum(upper, lower).add_(bias[:, None, None])
        if any(context.needs_input_grad):
            # Floats, since boolean masks are not vectorised. A tie goes to the first, as in torch.
            took_right = torch.gt(right, left, out=torch.empty_like(across))
            took_lower = torch.gt(lower, upper, out=torch.empty_like(pooled))
            context.save_for_backward(lowered, kernel, took_right, took_lower)
            context.shapes = values.shape, weight.shape
        return pooled

    @staticmethod
    @once_differentiable
    def backward(context: Any, pooled: Tensor) -> tuple[Tensor | None, ...]:
        lowered, kernel, took_right, took_lower = context.saved_tensors
        shape, (filters, channels, _, kernel_width) = context.shapes
        pooled, columns = pooled.contiguous(), 2 * len(pooled)
        errors = _routed(_routed(pooled, took_lower, 3), took_right, 1).view(columns, filters, -1)
        for_values = for_weight = for_bias = None
        if context.needs_input_grad[0]:
            spread, transposed = torch.zeros_like(lowered), kernel.T
            for window, own in zip(_windows(spread, kernel_width, columns), errors, strict=True):
                window.addmm_(transposed, own)
            for_values = spread.new_zeros(shape)
            for row, part in enumerate(spread.unbind(1)):
                for_values.narrow(2, row, part.shape[2]).add_(part)
        if context.needs_input_grad[1]:
            total = torch.bmm(errors, _windows(lowered, kernel_width, columns).mT).sum(0)
            for_weight = total.view(filters, kernel_width, -1, channels).permute(0, 3, 2, 1)
        if context.needs_input_grad[2]:
            for_bias = pooled.flatten(2).sum(2).sum(0)
        return for_values, for_weight, for_bias


def _windows(lowered: Tensor, kernel_width: int, count: int) -> Tensor:
    """An overlapping view for each output column: kernel entries by output rows and samples."""
    run = lowered.shape[3] * lowered.shape[4]
    column = lowered[0].numel()
    return lowered.as_strided((count, kernel_width * column // run, run), (column, run, 1))


def _routed(errors: Tensor, took_second: Tensor, axis: int) -> Tensor:
    """Each error goes to the one of its pair that was the larger."""
    pairs = errors.new_empty(*errors.shape[:axis], 2, *errors.shape[axis:])
    first, second = pairs.unbind(axis)
    torch.mul(errors, took_second, out=second)
    torch.sub(errors, second, out=first)
    return pairs
