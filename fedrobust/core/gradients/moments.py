"""Sums over the samples' own gradients, without holding a gradient for each."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, unfold

from fedrobust.core.gradients.batch import Batch, Pass
from fedrobust.core.gradients.chain import Chain
from fedrobust.core.gradients.dense import Dense
from fedrobust.core.gradients.network import Network
from fedrobust.core.numerics.constants import constant

TRACED_SAMPLES = 64
PER_SAMPLE_VALUES = 1 << 22


def gradient_moments(
    network: Network, weights: Tensor, inputs: Tensor, labels: Tensor
) -> tuple[Tensor, Tensor]:
    """The sum of these samples' own gradients, and of their squared norms, in evaluation mode."""
    execution, count = network.execution, network.layout.parameter_count
    total, squares = weights.new_zeros(count), weights.new_zeros(())
    if isinstance(execution, Dense):
        dense = execution.forward(weights, inputs[None], labels[None])
        dense.add_gradients(total[None], constant(1, total.dtype))
        for layer_inputs, errors in dense.layer_errors():
            squares += _squares(layer_inputs[0, :, None], errors[0, :, None], has_bias=True)
        return total, squares
    if (
        isinstance(execution, Chain)
        and all(map(_is_matrix_product, execution.layers))
        and not network.tensors.fixed
    ):
        parts = list(zip(inputs.split(TRACED_SAMPLES), labels.split(TRACED_SAMPLES), strict=True))
        sums = execution.each(
            lambda p: _from_one_pass(execution, weights, *p), parts, TRACED_SAMPLES
        )
        return sum((own[0] for own in sums), total), sum((own[1] for own in sums), squares)
    step = max(1, PER_SAMPLE_VALUES // len(weights))
    for x, y in zip(inputs.split(step), labels.split(step), strict=True):
        rows, buffers = weights.new_zeros(len(y), count), weights[count:].repeat(len(y), 1)
        batch = Batch(x[:, None], y[:, None], [1] * len(y))
        execution.add_gradients(Pass(weights[:count], batch, rows, buffers=buffers))
        total += rows.sum(0)
        squares += rows.square_().sum()
    return total, squares


def _is_matrix_product(layer: nn.Module) -> bool:
    if not isinstance(layer, nn.Conv2d):
        return True
    return (
        layer.groups == 1 and layer.padding_mode == "zeros" and not isinstance(layer.padding, str)
    )


@torch.enable_grad()
def _from_one_pass(
    chain: Chain, weights: Tensor, inputs: Tensor, labels: Tensor
) -> tuple[Tensor, Tensor]:
    weights = weights.detach().requires_grad_()
    logits, traces = chain.traced(weights, inputs)
    loss = cross_entropy(logits, labels, reduction="sum")
    total, *errors = torch.autograd.grad(loss, [weights, *(output for _, _, output in traces)])
    squares = total.new_zeros(())
    for (layer, values, _), own in zip(traces, errors, strict=True):
        if isinstance(layer, nn.Conv2d):
            padding: Any = layer.padding
            values = unfold(values, layer.kernel_size, layer.dilation, padding, layer.stride).mT
            own = own.flatten(2).mT
        values, own = (part.reshape(len(part), -1, part.shape[-1]) for part in (values, own))
        squares += _squares(values, own, layer.bias is not None)
    return total, squares


def _squares(inputs: Tensor, errors: Tensor, has_bias: bool) -> Tensor:
    """Both are `samples x places x features`. One outer product's norm is a product of norms."""
    if inputs.shape[1] == 1:
        lengths = torch.linalg.vector_norm(inputs, dim=-1) * torch.linalg.vector_norm(
            errors, dim=-1
        )
        matrix = lengths.square().sum()
    else:
        matrix = (errors.mT @ inputs).square().sum()
    return matrix + errors.sum(1).square().sum() if has_bias else matrix
