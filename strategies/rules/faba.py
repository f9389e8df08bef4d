import math

import numpy as np
from torch import Tensor

from fedrobust.core.numerics.distances import squared_distances
from strategies.rules.base import Aggregate, Context, Rule
from strategies.rules.distances import distance_array
from strategies.rules.weighting import weighted_mean

UPDATES_PAIRED_FOR_THE_COST_OF_A_DROP = 8


class Faba(Rule):
    """f times, drop the update farthest from the mean of those left; then average the rest.

    Needs n > 2f (Xia et al., 2019); Peng et al.'s error bound holds for n > 3f.
    """

    name = "faba"
    needs_f = True

    def __call__(self, updates: Tensor, context: Context) -> Aggregate:
        kept, squares = np.ones(len(updates), bool), None
        by_pairs = self.tolerated * UPDATES_PAIRED_FOR_THE_COST_OF_A_DROP > len(updates)
        for _ in range(self.tolerated):
            if not by_pairs:
                scores = distance_array(updates, weighted_mean(updates, kept).vector)
                # Beyond even float64, an attacker would tie with the honest clients.
                by_pairs = math.inf in scores.tolist()
            if by_pairs:
                squares = squared_distances(updates) if squares is None else squares
                # The farthest from the mean has the greatest summed squared distance to the rest.
                scores = (squares * kept).sum(1)
            kept[np.where(kept, scores, -1).argmax()] = False
        return weighted_mean(updates, kept)
