"""Clients that work on one task together, along a leading client axis."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from torch import Tensor

from clients.training.augmentation import DRAWS_PER_IMAGE
from clients.training.minibatches import Minibatch
from fedrobust.core.data.samples import Samples
from fedrobust.core.evasion import GradientEvasion
from fedrobust.core.exchange import Replies, Task
from fedrobust.core.gradients.cohort import Batch, cohort_gradients
from fedrobust.core.runtime.seeds import stream, uniform_rows

if TYPE_CHECKING:
    from clients.honest import HonestClient


class Cohort:
    """The clients of `task`, in its order. They share one `ClientSetup`."""

    def __init__(self, clients: Sequence[HonestClient], task: Task) -> None:
        self.clients, self.task = clients, task
        self.setup = clients[0].setup
        self.network = self.setup.network

    def train(self) -> Replies:
        return Replies(self.task.clients, *self.setup.training.updates(self))

    @cached_property
    def streams(self) -> list[np.random.Generator]:
        """Each client's randomness for this round. Starting it takes time, so it waits for use."""
        return [stream(self.setup.seed, "training", self.task.round, c.id) for c in self.clients]

    def part(self, rows: list[int]) -> Cohort:
        """These rows' clients, which go on drawing from the same streams."""
        part = Cohort([self.clients[row] for row in rows], self.task)
        part.streams = [self.streams[row] for row in rows]
        return part

    def add_gradients(
        self,
        onto: Tensor,
        weights: Tensor,
        minibatch: Minibatch,
        scales: Sequence[float] = (1.0,),
    ) -> Tensor:
        """Add the scaled gradients of one step's objective, a sum of mean losses, and return it.

        They are over each client's minibatch, over the server's shared
        examples, and for a client with an adversary over its perturbed copy of those samples.
        """
        batch = self._altered(minibatch)
        first, *others = (self._pass(weights, b, onto, scales) for b in self._with_shared(batch))
        losses = sum(others, first)
        for adversary in dict.fromkeys(filter(None, (c.adversary for c in self.clients))):
            rows = [row for row, client in enumerate(self.clients) if client.adversary == adversary]
            part, own = self.part(rows), weights.expand(len(self.clients), -1)[rows]
            perturbed, sums = part._perturbed(own, batch.part(rows), adversary), onto[rows]
            own_scales = [scales[row % len(scales)] for row in rows]
            losses[rows] += part._pass(own, perturbed, sums, own_scales)
            onto[rows] = sums
        return losses

    def _with_shared(self, batch: Batch) -> list[Batch]:
        """The two go in one pass, unless the model might mix samples, as BatchNorm does."""
        shared, count = self.task.shared, len(self.clients)
        if not shared:
            return [batch]
        if self.network.stackable:
            return [batch.followed_by(shared)]
        inputs, labels = (t.expand(count, *t.shape) for t in (shared.inputs, shared.labels))
        return [batch, Batch(inputs, labels, [len(shared)] * count)]

    def _pass(self, weights: Tensor, batch: Batch, onto: Tensor, scales: Sequence[float]) -> Tensor:
        streams = () if self.network.execution == "dense" else self.streams
        return cohort_gradients(self.network, weights, batch, streams, onto, scales).losses

    def _altered(self, minibatch: Minibatch) -> Batch:
        """Poisoned, then augmented."""
        positions, (inputs, labels, counts, _) = minibatch
        for row, client in enumerate(self.clients):
            if client.poisons(self.task.round):
                own = positions[row]
                real = Samples(inputs[row, : len(own)], labels[row, : len(own)])
                poisoned = client.poison(real, own, self.task.weights)
                if poisoned.stored is not real.stored:
                    real.stored.copy_(poisoned.inputs)
                real.labels.copy_(poisoned.labels)
        for augmentation in self.setup.training.augment:
            uniform = uniform_rows(self.streams, counts, [DRAWS_PER_IMAGE], inputs).flatten(0, 1)
            inputs = augmentation.apply(inputs.flatten(0, 1), uniform).reshape(inputs.shape)
        return Batch(inputs, labels, counts)

    def _perturbed(self, weights: Tensor, batch: Batch, adversary: GradientEvasion) -> Batch:
        """Each client attacks its own current model, in evaluation mode."""
        shape = batch.inputs.shape

        def objective(points: Tensor, _: Tensor) -> tuple[Tensor, None]:
            logits = self.network.cohort_logits(weights, points.view(shape))
            return adversary.losses(logits, batch.labels), None

        def uniform() -> Tensor:
            return uniform_rows(self.streams, batch.counts, shape[2:], weights).flatten(0, 1)

        points = adversary.perturb(
            objective, batch.inputs.flatten(0, 1), uniform, self.setup.bounds
        )
        return batch._replace(inputs=points.view(shape))
