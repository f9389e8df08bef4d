"""Shejwalkar and Houmansadr's (2021) attacks on an unknown rule.

They search for gamma. Both of their conditions are quadratic in it, so here it is solved for.
"""

import torch
from torch import Tensor

from clients.attacks.updates.base import Scene, UpdateAttack
from clients.attacks.updates.honest_updates import HonestUpdates


class MinDistance(UpdateAttack):
    """Sends mu - gamma sigma, for the honest mean mu and deviation sigma."""

    needs_honest_updates = True
    needs_spread = True

    def forge(self, scene: Scene) -> None:
        honest = scene.honest
        length = torch.linalg.vector_norm(honest.deviation)
        direction = honest.deviation / (length if length else 1)
        scene.send(honest.mean - self.reach(honest, direction) * direction)

    def reach(self, honest: HonestUpdates, direction: Tensor) -> Tensor:
        """How far the update may lie from the mean, against this unit vector."""
        raise NotImplementedError


class MinMax(MinDistance):
    """Stray as far as stays within the honest updates' diameter of each of them."""

    name = "min-max"

    def reach(self, honest: HonestUpdates, direction: Tensor) -> Tensor:
        # For each i, t^2 + 2 t along_i + radius_i^2 <= diameter^2.
        along = honest.along(direction)
        slack = honest.squared_distances().max().item() - honest.squared_radii()
        return ((along.square() + slack.clamp_(min=0)).sqrt() - along).min()


class MinSum(MinDistance):
    """Stray until the summed squared distance to honest updates is their largest.

    That is the paper's bound. Its authors' code takes the smallest honest sum, and so strays less.
    """

    name = "min-sum"

    def reach(self, honest: HonestUpdates, direction: Tensor) -> Tensor:
        # A point's summed squared distance depends only on its distance from the mean.
        return honest.squared_radii().max().sqrt()
