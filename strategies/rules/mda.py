import math

import numpy as np
from torch import Tensor

from fedrobust.core.numerics.distances import squared_distances
from strategies.rules.base import Aggregate, Context, Rule
from strategies.rules.weighting import weighted_mean

MAX_WORK = 2**20 * 100**2


class Mda(Rule):
    """The mean of the n - f updates of least diameter.

    Needs n > 2f (El Mhamdi, Guerraoui and Rouault, 2018). The search is exact and visits at most
    2^f subsets, since one end of the farthest pair must go. It refuses a greater 2^f n^2 than
    f = 20 and n = 100 give. Of subsets that share their farthest pair, the least spread is kept.
    """

    name = "mda"
    needs_f = True

    def shortfall(self, updates: int) -> str | None:
        if too_few := super().shortfall(updates):
            return too_few
        most = int(math.log2(MAX_WORK / updates**2))
        if self.tolerated > most:
            return f"mda with f={self.f} cannot finish; f can be at most {most} for {updates}"
        return None

    def __call__(self, updates: Tensor, context: Context) -> Aggregate:
        squares = squared_distances(updates)
        return weighted_mean(updates, _tightest(squares, self.tolerated))


def _tightest(squares: np.ndarray, drops: int) -> np.ndarray:
    """Each branch drops one end of the farthest pair, or else keeps it for good."""
    count = len(squares)
    best: tuple[float, float, tuple[int, ...]] = (math.inf, math.inf, ())
    branches: list[tuple[tuple[int, ...], tuple[int, ...]]] = [((), ())]
    while branches:
        dropped, pinned = branches.pop()
        left = squares.copy()
        left[dropped, :] = left[:, dropped] = -1
        pair = divmod(int(left.argmax()), count)
        if len(dropped) == drops:
            if left[pair] <= best[0]:
                best = min(best, (left[pair], left.clip(0).sum(), dropped))
            continue
        # To match the best, the remaining drops must break every pair that is farther apart.
        too_far = np.sort((left > best[0]).sum(1))
        if 2 * too_far[len(dropped) - drops :].sum() < too_far.sum():
            continue
        for end in pair:
            if end not in pinned:
                branches.append(((*dropped, end), pinned))
                pinned = (*pinned, end)
    return ~np.isin(np.arange(count), best[2])
