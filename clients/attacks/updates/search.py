"""The search for the strength at which an attack moves the defence most."""

import math
from collections.abc import Callable
from functools import partial
from typing import Annotated, ClassVar

import torch
from pydantic import BeforeValidator, Field
from torch import Tensor

from clients.attacks.updates.base import Scene, UpdateAttack
from fedrobust.core.config.values import or_words, read_number

SPACING = 4.0
COARSE_STRENGTHS = [SPACING**power for power in range(-2, 4)]

Trials = Annotated[int, Field(ge=len(COARSE_STRENGTHS), le=100), BeforeValidator(read_number)]


positive_or = partial(or_words, "a number above 0")


class SearchingAttack(UpdateAttack):
    """Every attacker sends one update, which has a strength that can be given or searched."""

    needs_honest_updates: ClassVar[bool] = True

    trials: Trials = Field(default=12, description="runs of the defence that a search makes")

    def update(self, scene: Scene, strength: float) -> Tensor:
        raise NotImplementedError

    def search(self, scene: Scene) -> float:
        """The strength that puts the defence's aggregate farthest from the honest mean."""

        def harm(strength: float) -> float:
            scene.send(self.update(scene, strength))
            if (aggregate := scene.aggregate()) is None:
                return -math.inf
            return torch.dist(aggregate, scene.honest.mean).item()

        return _maximise(harm, self.trials)


def _maximise(harm: Callable[[float], float], trials: int) -> float:
    """Scan coarsely, since harm has cliffs and plateaus; then look ever nearer to the best.

    Of strengths that do equal harm, the one tried first wins.
    """
    tried = {strength: harm(strength) for strength in COARSE_STRENGTHS}
    best, ratio = max(tried, key=tried.__getitem__), SPACING
    while len(tried) < trials and (ratio := math.sqrt(ratio)) > 1:
        for strength in (best * ratio, best / ratio)[: trials - len(tried)]:
            tried[strength] = harm(strength)
            if tried[strength] > tried[best]:
                best = strength
                break
    return best
