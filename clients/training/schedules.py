"""How the learning rate changes from round to round."""

import math
from typing import Annotated, ClassVar

from pydantic import Field

from fedrobust.core.config.settings import Component
from fedrobust.core.config.values import Count, OneOrMany, Positive


class Schedule(Component):
    depends_on_rounds: ClassVar[bool] = False

    def factor(self, round: int, rounds: int) -> float:
        """What multiplies the learning rate in `round`, which counts from 1."""
        raise NotImplementedError


class Constant(Schedule):
    """No change."""

    name = "constant"

    def factor(self, round: int, rounds: int) -> float:
        return 1.0


class Step(Schedule):
    """Multiply by gamma after each milestone."""

    name = "step"
    milestones: Annotated[tuple[Count, ...], OneOrMany] = Field(description="rounds")
    gamma: Positive = Field(default=0.1, le=1, description="factor at each milestone")

    def factor(self, round: int, rounds: int) -> float:
        return self.gamma ** sum(round > milestone for milestone in self.milestones)


class Exponential(Schedule):
    """Multiply by gamma after every round."""

    name = "exponential"
    gamma: Positive = Field(default=0.99, le=1, description="factor a round")

    def factor(self, round: int, rounds: int) -> float:
        return self.gamma ** (round - 1)


class Cosine(Schedule):
    """Half a cosine wave, from the full rate down towards zero at the end of the run."""

    name = "cosine"
    depends_on_rounds = True

    def factor(self, round: int, rounds: int) -> float:
        return (1 + math.cos(math.pi * (round - 1) / rounds)) / 2
