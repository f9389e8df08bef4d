"""Runs a plain stack of layers straight from its tensors.

Unlike `functional_call` it never touches the module, so it is quicker and threads can share it.
"""

from collections.abc import Callable, Mapping
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from fedrobust.core.models.layers import SeededDropout
from fedrobust.core.numerics.pooled_convolution import FUSED_LAYERS, can_fuse, pooled_convolution

Tensors = Mapping[str, Tensor]
Trace = tuple[nn.Linear | nn.Conv2d, Tensor, Tensor]
Step = Callable[[Tensors, Tensor], Tensor]


class Chain:
    def __init__(self, module: nn.Module) -> None:
        leaves = [
            (f"{name}." if name else "", layer)
            for name, layer in module.named_modules(remove_duplicate=False)
            if not isinstance(layer, nn.Sequential)
        ]
        self._leaves = list(leaves)
        self._steps: list[Step] = []
        while leaves:
            fused = can_fuse([layer for _, layer in leaves[:FUSED_LAYERS]])
            self._steps.append(partial(_pooled if fused else _single, *leaves[0]))
            del leaves[: FUSED_LAYERS if fused else 1]

    def __call__(self, tensors: Tensors, values: Tensor) -> Tensor:
        for step in self._steps:
            values = step(tensors, values)
        return values

    def traced(self, tensors: Tensors, values: Tensor) -> tuple[Tensor, list[Trace]]:
        """The result, and what went in and came out of each layer that has weights."""
        traces = []
        for prefix, layer in self._leaves:
            inputs, values = values, _single(prefix, layer, tensors, values)
            if isinstance(layer, nn.Linear | nn.Conv2d):
                traces.append((layer, inputs.detach(), values))
                values = values.clone()  # The next layer may work in place.
        return values, traces


def _pooled(prefix: str, layer: nn.Module, tensors: Tensors, values: Tensor) -> Tensor:
    weight, bias = tensors[f"{prefix}weight"], tensors[f"{prefix}bias"]
    return pooled_convolution(values, weight, bias, layer.padding)


def _single(prefix: str, layer: nn.Module, tensors: Tensors, values: Tensor) -> Tensor:
    if isinstance(layer, nn.Linear):
        return linear(values, tensors[f"{prefix}weight"], tensors.get(f"{prefix}bias"))
    if isinstance(layer, nn.Conv2d):
        weight, bias = tensors[f"{prefix}weight"], tensors.get(f"{prefix}bias")
        return layer._conv_forward(channels_last(values), weight, bias)
    if isinstance(layer, SeededDropout):
        uniform = tensors.get(f"{prefix}uniform")
        return values if uniform is None else layer.dropped(values, uniform)
    return layer.forward(values)


def channels_last(values: Tensor) -> Tensor:
    """The memory order in which convolution libraries and pooling are fastest."""
    if values.ndim != 4 or values.stride(1) == 1:
        return values
    return torch.empty_like(values, memory_format=torch.channels_last).copy_(values)


def can_chain(module: nn.Module) -> bool:
    """Whether no layer or tensor of this plain model is used twice, and none has a hook."""
    layers = [layer for _, layer in module.named_modules(remove_duplicate=False)]
    hooked = any(layer._forward_hooks or layer._forward_pre_hooks for layer in layers)
    untied = len(list(module.parameters())) == len(module.state_dict())
    return untied and not hooked and len(set(layers)) == len(layers)
