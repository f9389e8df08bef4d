"""What the server makes of its public set, for the clients to train on."""

import math
import sys
from collections.abc import Callable
from typing import Annotated, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor

from fedrobust.core.config.settings import Component
from fedrobust.core.config.values import Count, NonNegative, Positive, spelt
from fedrobust.core.data.samples import Bounds, Samples
from fedrobust.core.evasion import Pgd, error_log_odds

# Far below any log-probability that matters, and finite, so that 0 * log 0 has a gradient.
LEAST_LOG = -1e30
Loss = Annotated[
    Literal["cross-entropy", "squared-error"],
    spelt({"cross-entropy": "ce", "squared-error": "mse"}),
]


def log_probabilities(logits: Tensor) -> Tensor:
    """Unlike `log_softmax`, its gradient keeps the likeliest class when that rounds to 1."""
    top, index = logits.max(-1, keepdim=True)
    below = (logits - top).clamp(min=LEAST_LOG)
    others = below.exp().scatter(-1, index, 0.0).sum(-1, keepdim=True)
    return below.scatter(-1, index, 0.0) - others.log1p()


def bias_and_variance(logits: Tensor, labels: Tensor, loss: Loss) -> tuple[Tensor, Tensor]:
    """Both terms for each image, from `models x images x classes` logits (Zhou et al.)."""
    models, log_p = len(logits), log_probabilities(logits)
    is_label = labels.unsqueeze(-1) == torch.arange(logits.shape[-1], device=logits.device)
    if loss == "cross-entropy":
        log_mean = log_p.logsumexp(0) - math.log(models)
        return -(log_p.mean(0) * is_label).sum(-1), -(log_mean.exp() * log_mean).sum(-1)
    errors = torch.where(is_label, log_p.expm1(), log_p.exp())
    mean = errors.mean(0)
    return mean.square().sum(-1), (errors - mean).square().sum((0, 2)) / max(1, models - 1)


class SharedExamples(Component):
    uses_client_models: ClassVar[bool] = False

    @property
    def with_dropout(self) -> bool:
        return False

    def craft(self, public: Samples, logits: Callable[[Tensor], Tensor], bounds: Bounds) -> Tensor:
        """`logits` maps inputs to `models x images x classes`."""
        raise NotImplementedError


class Clean(SharedExamples):
    """The public set as it is."""

    name = "clean"

    def craft(self, public: Samples, logits: Callable[[Tensor], Tensor], bounds: Bounds) -> Tensor:
        return public.inputs


class Perturbed(SharedExamples):
    epsilon: NonNegative = Field(description="the largest change to an input, in input units")
    steps: Count = Field(default=1, description="1 is FGSM; more is PGD from the clean input")
    step_size: Positive | None = Field(default=None, description="default: as in pgd")

    def objective(self, logits: Tensor, labels: Tensor) -> Tensor:
        raise NotImplementedError

    def craft(self, public: Samples, logits: Callable[[Tensor], Tensor], bounds: Bounds) -> Tensor:
        attack = Pgd(epsilon=self.epsilon, steps=self.steps, step_size=self.step_size)
        return attack.perturb(
            lambda points, _: (self._rescaled(logits(points), public.labels), None),
            public.inputs,
            bounds=bounds,
        )

    def _rescaled(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Rises the same way as the objective, but does not underflow on a confident model."""
        wide = logits.detach().double().requires_grad_()
        (slopes,) = torch.autograd.grad(self.objective(wide, labels).sum(), wide)
        largest = slopes.abs().amax((0, 2), keepdim=True).clamp(min=sys.float_info.min)
        return (logits * (slopes / largest).to(logits)).sum((0, 2))


class AgainstAggregate(Perturbed):
    """Raise the loss of the aggregated model: FedAvg_AT."""

    name = "aggregate"

    def objective(self, logits: Tensor, labels: Tensor) -> Tensor:
        return error_log_odds(logits[0], labels)


class AgainstClients(Perturbed):
    uses_client_models = True
    loss: Loss = Field(default="cross-entropy", description="cross-entropy or squared-error")
    dropout: bool = Field(default=False, description="craft with dropout on, as the authors do")

    @property
    def with_dropout(self) -> bool:
        return self.dropout


class Bias(AgainstClients):
    """Raise the bias of the round's client models: Fed_Bias."""

    name = "bias"

    def objective(self, logits: Tensor, labels: Tensor) -> Tensor:
        return bias_and_variance(logits, labels, self.loss)[0]


class Variance(AgainstClients):
    """Raise the variance of the round's client models: Fed_Variance."""

    name = "variance"

    def objective(self, logits: Tensor, labels: Tensor) -> Tensor:
        return bias_and_variance(logits, labels, self.loss)[1]


class BiasVariance(AgainstClients):
    """Raise bias plus weighted variance: Fed_BVA (Zhou et al.)."""

    name = "bva"
    variance_weight: NonNegative = Field(default=1.0, description="the paper's lambda")

    def objective(self, logits: Tensor, labels: Tensor) -> Tensor:
        bias, variance = bias_and_variance(logits, labels, self.loss)
        return bias + self.variance_weight * variance
