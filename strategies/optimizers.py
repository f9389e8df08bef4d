"""How the server turns an aggregate into new parameters."""

import math
from collections.abc import Mapping
from typing import Annotated, NamedTuple

import torch
from pydantic import Field
from torch import Tensor

from fedrobust.core.config.settings import Component
from fedrobust.core.config.values import FitsFloat32, NonNegative, Positive


class Stepped(NamedTuple):
    """`state` comes back with the next step."""

    parameters: Tensor
    state: Mapping[str, Tensor]


class ServerOptimizer(Component):
    """Takes the aggregate for a gradient. It changes no argument, and `state` starts empty."""

    def __call__(
        self, parameters: Tensor, aggregate: Tensor, step_size: float, state: Mapping[str, Tensor]
    ) -> Stepped:
        raise NotImplementedError


class Sgd(ServerOptimizer):
    """v = momentum v + aggregate; subtract lr times the plain step along v."""

    name = "sgd"
    lr: Annotated[Positive, FitsFloat32] = Field(
        default=1.0, description="multiple of the plain step"
    )
    momentum: NonNegative = Field(default=0.0, lt=1, description="share of v kept each round")

    def __call__(
        self, parameters: Tensor, aggregate: Tensor, step_size: float, state: Mapping[str, Tensor]
    ) -> Stepped:
        if self.momentum:
            aggregate = aggregate + self.momentum * state.get("velocity", 0)
            state = {"velocity": aggregate}
        return Stepped(parameters.sub(aggregate, alpha=self.lr * step_size), state)


class Adam(ServerOptimizer):
    """Adam on the aggregate, with bias correction.

    Its steps do not scale with the aggregate, so `lr` stands in place of the plain step size.
    """

    name = "adam"
    lr: Annotated[Positive, FitsFloat32] = Field(
        default=0.001, description="about the largest move of a weight a round"
    )
    beta1: NonNegative = Field(default=0.9, lt=1, description="decay of the running mean")
    beta2: NonNegative = Field(default=0.999, lt=1, description="decay of the running square")
    epsilon: Positive = Field(default=1e-8, description="added to the root of the running square")

    def __call__(
        self, parameters: Tensor, aggregate: Tensor, step_size: float, state: Mapping[str, Tensor]
    ) -> Stepped:
        if not state:
            zeros = torch.zeros_like(aggregate)
            state = {"steps": torch.tensor(0), "mean": zeros, "square": zeros}
        steps = int(state["steps"]) + 1
        mean = state["mean"].lerp(aggregate, 1 - self.beta1)
        square = state["square"].lerp(aggregate.square(), 1 - self.beta2)
        root = square.sqrt().div_(math.sqrt(1 - self.beta2**steps)).add_(self.epsilon)
        stepped = parameters.addcdiv(mean, root, value=-self.lr / (1 - self.beta1**steps))
        return Stepped(stepped, {"steps": torch.tensor(steps), "mean": mean, "square": square})
