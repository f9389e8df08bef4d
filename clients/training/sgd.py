import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from clients.training.base import Training
from clients.training.cohort import Cohort
from clients.training.minibatches import Minibatch
from fedrobust.core.config.values import Count, NonNegative
from fedrobust.core.numerics.blocks import allocate


class Sgd(Training):
    """Local epochs of SGD: send the global weights minus the local ones (McMahan et al., 2017).

    The momentum starts afresh each round. Each epoch reshuffles, and keeps its short last batch.
    """

    name = "sgd"
    epochs: Count = Field(default=1, description="passes over the client's data a round")
    momentum: NonNegative = Field(default=0.0, lt=1, description="as in PyTorch's SGD")

    def updates(self, cohort: Cohort) -> Tensor:
        start = cohort.weights
        plans = [
            self._plan(own.size, source)
            for own, source in zip(cohort.clients, cohort.streams, strict=True)
        ]
        # Longest first, so that the clients still at work are always the leading rows.
        order = sorted(range(len(plans)), key=lambda row: -len(plans[row]))
        weights = allocate(start, len(plans), len(start)).copy_(start)
        velocity = cohort.new_updates().zero_()
        for step in range(len(plans[order[0]])):
            rows = [row for row in order if step < len(plans[row])]
            minibatch = cohort.gather([plans[row][step] for row in rows], rows)
            self._step(cohort, weights[: len(rows)], velocity[: len(rows)], minibatch)
        back = torch.from_numpy(np.argsort(order)).to(weights.device)
        return torch.sub(start, torch.index_select(weights, 0, back, out=velocity), out=velocity)

    def _step(
        self, cohort: Cohort, weights: Tensor, velocity: Tensor, minibatch: Minibatch
    ) -> None:
        velocity *= self.momentum
        cohort.add_gradients(velocity, weights, minibatch)
        # As in PyTorch, a parameter that took no part stays still, and keeps its velocity.
        idle = [(entry.view(weights[row]), entry.view(velocity[row])) for row, entry in cohort.idle]
        kept = [(values.clone(), speed / (self.momentum or 1)) for values, speed in idle]
        if self.weight_decay:
            velocity.add_(weights, alpha=self.weight_decay)
        weights.sub_(velocity, alpha=cohort.lr)
        for (values, speed), (old_values, old_speed) in zip(idle, kept, strict=True):
            values.copy_(old_values)
            speed.copy_(old_speed)

    def _plan(self, size: int, source: np.random.Generator) -> list[np.ndarray]:
        cuts = range(width := self.largest_batch(size), size, width)
        epochs = [source.permutation(size) for _ in range(self.epochs)]
        return [batch for epoch in epochs for batch in np.split(epoch, cuts)]
