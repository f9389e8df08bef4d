"""Batched forms of the image operations, in which each client has channels of its own.

They come last in memory, so a group's images pass from layer to layer without being moved. The
forms that `vmap` itself has would move them at nearly every layer.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx

from fedrobust.core.tracing.recording import aten


class _Places(NamedTuple):
    """Among an operation's arguments and results. A filter has its channels on its first axis."""

    filter: int | None = None
    groups: int | None = None
    filter_result: int | None = None
    bias_shape: int | None = None


OPERATIONS = {
    aten.convolution.default: _Places(1, 8),
    aten.convolution_backward.default: _Places(2, 9, 1, 3),
    aten.native_batch_norm.default: _Places(),
    aten.native_batch_norm_backward.default: _Places(),
    aten.max_pool2d_with_indices.default: _Places(),
    aten.max_pool2d_with_indices_backward.default: _Places(),
    aten.avg_pool2d.default: _Places(),
    aten.avg_pool2d_backward.default: _Places(),
}
# These follow their first argument's memory order, which may have come from a dense layer.
ACTIVATIONS = [
    getattr(aten, f"{name}_backward").default
    for name in ("threshold", "leaky_relu", "hardtanh", "silu", "gelu", "tanh", "sigmoid")
]


def with_clients_as_channels(graph: fx.Graph) -> fx.Graph:
    on_images = [
        node
        for node in graph.nodes
        if (node.target in OPERATIONS or node.target in ACTIVATIONS)
        and not node.kwargs
        and len(node.all_input_nodes[0].meta["shape"]) == 4
    ]
    for node in on_images if any(node.target in OPERATIONS for node in on_images) else ():
        node.target = _batched(node.target)
    return graph


def _batched(operation: Any) -> Callable[..., Any]:
    places = OPERATIONS.get(operation, _Places())

    class Batched(torch.autograd.Function):
        @staticmethod
        def forward(*arguments: Any) -> Any:
            return operation(*arguments)

        @staticmethod
        def setup_context(context: Any, inputs: Any, output: Any) -> None:
            pass

        @staticmethod
        def vmap(info: Any, axes: Any, *arguments: Any) -> Any:
            count, given = info.batch_size, list(arguments)
            for place, own in enumerate(arguments):
                if isinstance(own, Tensor):
                    rows = (
                        own.expand(count, *own.shape)
                        if axes[place] is None
                        else own.movedim(axes[place], 0)
                    )
                    is_image = rows.ndim == 5 and place != places.filter
                    given[place] = _folded(rows) if is_image else rows.flatten(0, 1)
            if places.groups is not None:
                given[places.groups] *= count
            if places.bias_shape is not None and given[places.bias_shape]:
                given[places.bias_shape] = [count * given[places.bias_shape][0]]
            result = operation(*given)
            results = [result] if isinstance(result, Tensor) else list(result)
            own_axes = [
                None if own is None else int(own.ndim == 4 and place != places.filter_result)
                for place, own in enumerate(results)
            ]
            results = [
                own
                if axis is None
                else own.unflatten(axis, (count, len(own) // count if axis == 0 else -1))
                for own, axis in zip(results, own_axes, strict=True)
            ]
            if isinstance(result, Tensor):
                return results[0], own_axes[0]
            return tuple(results), tuple(own_axes)

    def batched(*arguments: Any) -> Any:
        return Batched.apply(*arguments)

    return batched


def _folded(images: Tensor) -> Tensor:
    """From `clients x samples x channels x height x width`, with one copy at most."""
    return images.permute(1, 3, 4, 0, 2).contiguous().flatten(3).permute(0, 3, 1, 2)
