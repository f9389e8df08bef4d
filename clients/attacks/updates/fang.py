import math
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from clients.attacks.updates.base import Scene, UpdateAttack
from clients.attacks.updates.honest_updates import HonestUpdates
from fedrobust.core.config.values import Number, Positive, spelt

Target = Annotated[Literal["trimmed-mean", "krum"], spelt({"trimmed-mean": "", "krum": ""})]


class Fang(UpdateAttack):
    """Push each coordinate against the way that the defence would have moved it.

    The full-knowledge attacks of Fang et al. (2020). Let s be the signs of the unattacked
    aggregate. Against the trimmed mean or median, each attacker draws each coordinate between the
    honest extreme opposite s and a factor b beyond it. Against Krum, all send -lambda s, and lambda
    is halved from the bound of their Theorem 1 until Krum, told the number of attackers, picks it.
    Ours: the extremes are of updates, not of weights; against Krum the attackers add no noise to
    tell them apart, and send 0 where s is 0.
    """

    name = "fang"
    needs_honest_updates = True
    against: Target = Field(
        default="trimmed-mean", description="the rule assumed: `trimmed-mean` or `krum`"
    )
    b: Number = Field(default=2.0, gt=1, description="factor beyond the honest extreme")
    min_lambda: Positive = Field(default=1e-5, description="against Krum, stop halving below this")

    def forge(self, scene: Scene) -> None:
        aggregate = scene.aggregate()
        signs = (scene.honest.mean if aggregate is None else aggregate).sign()
        if self.against == "krum":
            scene.send(signs * -self._lambda(scene.honest, signs, len(scene.rows)))
        else:
            self._pass_extremes(scene, signs)

    def _pass_extremes(self, scene: Scene, signs: Tensor) -> None:
        near = torch.where(signs > 0, *scene.honest.extremes())
        towards_zero = (signs > 0) == (near > 0)
        far = torch.full_like(near, self.b).masked_fill_(towards_zero, 1 / self.b).mul_(near)
        for update, source in zip(scene.updates, scene.streams(), strict=True):
            shares = torch.from_numpy(source.random(len(update), np.float32))
            torch.lerp(near, far, shares.to(update), out=update)

    def _lambda(self, honest: HonestUpdates, signs: Tensor, attackers: int) -> float:
        """Distances to -lambda s are quadratic in lambda, so a trial needs no pass over updates."""
        size = max(1, int(signs.count_nonzero()))
        between = np.sort(honest.squared_distances(), axis=1)[:, 1:]
        norms = np.array([torch.linalg.vector_norm(row).item() for row in honest])
        along = np.array([row.dot(signs).item() for row in honest])
        neighbours = max(1, honest.count - 2)

        spread = np.sqrt(between[:, :neighbours]).sum(1).min()
        bound = spread / max(1, honest.count - attackers - 1) + norms.max()
        strength = float(bound) / math.sqrt(size)
        while self.min_lambda <= strength < math.inf:
            forged = norms**2 + 2 * strength * along + size * strength**2
            if _krum_picks_attacker(between, forged, attackers, neighbours):
                break
            strength /= 2
        return strength


def _krum_picks_attacker(
    between: np.ndarray, forged: np.ndarray, attackers: int, neighbours: int
) -> bool:
    """From each honest update's squared distances to the other honest ones and to the forged."""
    honest = np.hstack([between, np.repeat(forged[:, None], attackers, axis=1)])
    attacker = np.concatenate([np.zeros(attackers - 1), forged])
    scores = np.sort(np.vstack([honest, attacker]), axis=1)[:, :neighbours].sum(1)
    return bool(scores.argmin() == len(honest))
