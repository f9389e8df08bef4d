"""The cross-entropy gradient of every client in a cohort."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from fedrobust.core.data.samples import Samples
from fedrobust.core.gradients.dense import DensePass
from fedrobust.core.gradients.network import Network
from fedrobust.core.numerics.constants import constant
from fedrobust.core.runtime.seeds import seeded_globals, uniform_rows

Streams = Sequence[np.random.Generator]


class Batch(NamedTuple):
    """A minibatch for each client. Row k has `counts[k]` real samples, then padding.

    The last `shared` real samples of a row have a mean loss of their own, added to the others'.
    """

    inputs: Tensor
    labels: Tensor
    counts: list[int]
    shared: int = 0

    def part(self, rows: list[int]) -> Batch:
        counts = [self.counts[row] for row in rows]
        inputs, labels = self.inputs[rows, : max(counts)], self.labels[rows, : max(counts)]
        return Batch(inputs, labels, counts, self.shared)

    def followed_by(self, samples: Samples) -> Batch:
        """One pass over both costs less than a pass over each."""
        size = len(samples)
        joined = []
        for own, more in ((self.inputs, samples.inputs), (self.labels, samples.labels)):
            joined.append(torch.cat([own, more.expand(len(own), *more.shape)], 1))
            for row, count in enumerate(self.counts):
                if count < own.shape[1]:
                    joined[-1][row, count : count + size] = more
        return Batch(joined[0], joined[1], [count + size for count in self.counts], size)

    def sample_weights(self, scales: Sequence[float] = (1.0,)) -> Tensor:
        """`clients x samples x 1` weights, which make each row's sum its loss times its scale."""
        width = self.labels.shape[1]
        if min(self.counts) == width and not self.shared and min(scales) == max(scales):
            return constant(scales[0] / width, self.inputs.dtype)
        ends, places = np.array(self.counts)[:, None], np.arange(width)
        sizes = np.where(places < ends - self.shared, ends - self.shared, self.shared or 1)
        weights = (places < ends) * np.array(scales)[:, None] / sizes
        return torch.from_numpy(weights[..., None]).to(self.inputs)


class Gradients(NamedTuple):
    """A row a client. A buffer's columns hold its old value minus its value after the pass."""

    rows: Tensor
    losses: Tensor


def cohort_gradients(
    network: Network,
    weights: Tensor,
    batch: Batch,
    streams: Streams = (),
    onto: Tensor | None = None,
    scales: Sequence[float] = (1.0,),
) -> Gradients:
    """Gradients of each client's mean loss. `weights` is one vector, or a row for each client.

    With a stream for each client the model is in training mode, and otherwise in evaluation mode.
    Each gradient, times the one scale or its own, is added in place to its row of `onto`: at small
    batches, passes over that matrix are most of a round.
    """
    if onto is None:
        onto = weights.new_zeros(len(batch.counts), network.layout.size)
    if network.execution == "dense":
        dense = DensePass(network, weights, batch.inputs, batch.labels)
        dense.add_gradients(onto, batch.sample_weights(scales))
        return Gradients(onto, (dense.log_likelihoods * batch.sample_weights([-1])).sum((1, 2)))
    uniform = None
    if streams and network.dropout_units:
        uniform = uniform_rows(streams, batch.counts, [network.dropout_units], weights)
    if network.execution == "stacked":
        rows, losses = stacked_gradients(network, weights, batch, uniform)
        return Gradients(onto.addcmul_(rows, rows.new_tensor(scales)[:, None]), losses)
    return Gradients(onto, _looped(network, weights, batch, uniform, streams, onto, scales))


def stacked_gradients(
    network: Network, weights: Tensor, batch: Batch, uniform: Tensor | None = None
) -> Gradients:
    def loss(
        tensors: dict[str, Tensor], x: Tensor, y: Tensor, scale: Tensor, noise: Tensor | None
    ) -> Tensor:
        return (cross_entropy(network.call(tensors, x, noise), y, reduction="none") * scale).sum()

    scale = _weights_of_samples(batch)
    axes = (0 if weights.ndim == 2 else None, 0, 0, 0, None if uniform is None else 0)
    per_client = torch.vmap(torch.func.grad_and_value(loss), axes)
    parts, losses = per_client(network.tensors(weights), batch.inputs, batch.labels, scale, uniform)
    return Gradients(
        torch.cat([part.reshape(len(losses), -1) for part in parts.values()], 1), losses
    )


def _looped(
    network: Network,
    weights: Tensor,
    batch: Batch,
    uniform: Tensor | None,
    streams: Streams,
    onto: Tensor,
    scales: Sequence[float],
) -> Tensor:
    layout, shares = network.layout, _weights_of_samples(batch)
    may_draw = streams and not network.plain

    @torch.enable_grad()
    def differentiate(row: int) -> Tensor:
        own, count = weights[row] if weights.ndim == 2 else weights, batch.counts[row]
        tensors = network.tensors(own)
        parameters = [tensors[entry.name].requires_grad_() for entry in layout.parameters]
        noise = None if uniform is None else uniform[row, :count]
        training = bool(streams) and count >= network.min_training_batch
        with seeded_globals(streams[row], network.device) if may_draw else nullcontext():
            logits = network.call_alone(tensors, batch.inputs[row, :count], noise, training)
        losses = cross_entropy(logits, batch.labels[row, :count], reduction="none")
        loss = losses.to(shares.dtype).dot(shares[row, :count])
        gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
        for target, gradient in zip(layout.views(onto[row]), gradients, strict=False):
            target.add_(gradient, alpha=scales[row % len(scales)])
        for entry in layout.buffers:
            entry.view(onto[row]).add_(entry.view(own) - tensors[entry.name].to(own.dtype))
        return loss.detach()

    return torch.stack(network.each(differentiate, range(len(onto)), max(batch.counts)))


def _weights_of_samples(batch: Batch) -> Tensor:
    return (batch.inputs.new_ones(*batch.labels.shape, 1) * batch.sample_weights())[..., 0]
