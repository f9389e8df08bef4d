import numpy as np
from torch import Tensor

from fedrobust.core.numerics.blocks import allocate
from fedrobust.core.numerics.distances import squared_distances
from strategies.rules.base import Aggregate, Context, Rule


class Krum(Rule):
    """The update with the least summed squared distance to its n - f - 2 nearest others.

    Needs n >= 2f + 3 (Blanchard et al., 2017). A tie goes to the first update.
    """

    name = "krum"
    needs_f = True

    @property
    def min_updates(self) -> int:
        return 2 * self.tolerated + 3

    def __call__(self, updates: Tensor, context: Context) -> Aggregate:
        best = int(krum_scores(squared_distances(updates), self.tolerated).argmin())
        weights = updates.new_zeros(len(updates))
        weights[best] = 1
        return Aggregate(allocate(updates, updates.shape[1]).copy_(updates[best]), weights)


def krum_scores(squares: np.ndarray, f: int) -> np.ndarray:
    """Each row's summed squared distance to its n - f - 2 nearest others, and at least one."""
    neighbours = max(1, len(squares) - f - 2)
    return np.sort(squares)[:, 1 : neighbours + 1].sum(1)
