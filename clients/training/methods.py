"""How a cohort of clients turns a task into updates."""

from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field, field_validator
from torch import Tensor

from clients.training.augmentation import Augmentation
from clients.training.cohort import Cohort
from clients.training.minibatches import Minibatch, gather
from clients.training.schedules import Constant, Schedule
from fedrobust.core.config.settings import Component
from fedrobust.core.config.values import (
    Count,
    FitsFloat32,
    NonNegative,
    OneOrMany,
    OrNone,
    Positive,
    or_words,
)
from fedrobust.core.evasion import Evasion, GradientEvasion
from fedrobust.core.numerics.blocks import allocate
from fedrobust.core.numerics.constants import constant

if TYPE_CHECKING:
    from clients.honest import HonestClient


BatchSize = Annotated[Count | Literal["full"], or_words("a whole number from 1 up", "full")]


class Training(Component):
    sends_momentum: ClassVar[bool] = False

    batch_size: BatchSize = Field(default=32, description="samples a step, or `full`")
    lr: Annotated[Positive, FitsFloat32] = Field(default=0.01, description="learning rate")
    weight_decay: NonNegative = Field(default=0.0, description="L2 penalty, on biases too")
    schedule: Schedule = Field(default=Constant(), description="how lr changes over the rounds")
    augment: Annotated[tuple[Augmentation, ...], OneOrMany] = Field(
        default=(), description="random changes to local images, in order"
    )
    adversarial: Annotated[Evasion | None, OrNone] = Field(
        default=None, description="also train on a copy of each batch under this attack"
    )

    @field_validator("adversarial")
    @classmethod
    def _one_gradient_attempt(cls, attack: Evasion | None) -> Evasion | None:
        if attack and not (isinstance(attack, GradientEvasion) and attack.attempts == 1):
            raise ValueError("training takes fgsm, or pgd without restarts")
        return attack

    def updates(self, cohort: Cohort) -> tuple[Tensor, Tensor]:
        """Each client's update, and its training loss."""
        raise NotImplementedError


class Momentum(Training):
    """One minibatch a round: send m = (1 - alpha) m + alpha (gradient + weight_decay x).

    A client's first m is its first gradient, and the server steps by lr (Peng et al.). A
    minibatch is drawn uniformly, with replacement.
    """

    name = "momentum"
    sends_momentum = True
    alpha: Positive = Field(default=0.1, le=1, description="weight of the new gradient")

    def updates(self, cohort: Cohort) -> tuple[Tensor, Tensor]:
        task, count = cohort.task, cohort.network.layout.parameter_count
        decay = task.weights * constant(self.weight_decay, task.weights.dtype)
        updates = allocate(decay, len(task.clients), decay.numel())
        if task.momenta is None:
            shares = [1.0]
            updates.copy_(decay)
        elif task.fresh:
            shares = np.where(np.isin(task.clients, task.fresh), 1, self.alpha).tolist()
            torch.lerp(task.momenta, decay, decay.new_tensor(shares)[:, None], out=updates)
        else:
            shares = [self.alpha]
            torch.lerp(task.momenta, decay, self.alpha, out=updates)
        if cohort.network.layout.buffers:
            updates[:, count:] = 0
        return updates, cohort.add_gradients(updates, task.weights, self._draw(cohort), shares)

    def _draw(self, cohort: Cohort) -> Minibatch:
        clients = cohort.clients
        if self.batch_size == "full":
            return gather(clients, [np.arange(client.size) for client in clients])
        return clients[0].minibatches.at(cohort.task.round, clients, self.batch_size)


class Sgd(Training):
    """Local epochs of SGD: send the global weights minus the local ones (McMahan et al., 2017).

    The momentum starts afresh each round. Each epoch reshuffles, and keeps its short last batch.
    """

    name = "sgd"
    epochs: Count = Field(default=1, description="passes over the client's data a round")
    momentum: NonNegative = Field(default=0.0, lt=1, description="as in PyTorch's SGD")

    def updates(self, cohort: Cohort) -> tuple[Tensor, Tensor]:
        task, count = cohort.task, cohort.network.layout.parameter_count
        plans = list(map(self._plan, cohort.clients, cohort.streams))
        lengths = [len(plan) for plan in plans]
        # Longest first, so that the clients still at work are always the leading rows.
        order = sorted(range(len(plans)), key=lambda row: -lengths[row])
        weights = allocate(task.weights, len(plans), len(task.weights)).copy_(task.weights)
        velocity = allocate(weights, *weights.shape).zero_()
        losses = weights.new_zeros(len(plans))
        for step in range(max(lengths)):
            rows = [row for row in order if step < lengths[row]]
            own, moving = weights[: len(rows)], velocity[: len(rows)]
            moving[:, :count] *= self.momentum
            moving[:, count:] = 0
            if self.weight_decay:
                moving[:, :count].add_(own[:, :count], alpha=self.weight_decay)
            part = cohort.part(rows)
            minibatch = gather(part.clients, [plans[row][step] for row in rows])
            losses[: len(rows)] += part.add_gradients(moving, own, minibatch)
            own[:, :count].sub_(moving[:, :count], alpha=task.lr)
            own[:, count:].sub_(moving[:, count:])
        back = np.argsort(order).tolist()
        updates = torch.index_select(
            weights, 0, torch.as_tensor(back).to(weights.device), out=velocity
        )
        return torch.sub(task.weights, updates, out=updates), losses[back] / losses.new_tensor(
            lengths
        )

    def _plan(self, client: HonestClient, source: np.random.Generator) -> list[np.ndarray]:
        width = client.size if self.batch_size == "full" else self.batch_size
        cuts = range(width, client.size, width)
        epochs = [source.permutation(client.size) for _ in range(self.epochs)]
        return [batch for epoch in epochs for batch in np.split(epoch, cuts)]
