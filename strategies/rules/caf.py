import math

import numpy as np
from torch import Tensor

from fedrobust.core.numerics.distances import squared_distances
from strategies.rules.base import Aggregate, Context, Rule
from strategies.rules.covariance import top_direction
from strategies.rules.weighting import weighted_mean


class Caf(Rule):
    """Shrink weights along the top covariance direction; keep the mean of least top eigenvalue.

    From c_i = 1, and while sum(c) > n - 2f: c_i *= 1 - t_i / max(t), where t_i is x_i's squared
    projection about the weighted mean. Needs n > 2f (Allouah, Guerraoui and Stephan, 2025). Ours:
    the direction is exact; max(t) leaves out updates of weight 0, where a huge one would stall the
    loop; and f = 0 gives the mean.
    """

    name = "caf"
    needs_f = True

    def __call__(self, updates: Tensor, context: Context) -> Aggregate:
        squares = squared_distances(updates)
        count = len(squares)
        rows, shares, total = np.arange(count), np.ones(count), float(count)
        best, least_variance = (rows, shares), math.inf
        while least_variance > 0 and total > count - 2 * self.tolerated:
            variance, scores = top_direction(squares.take(rows, 0).take(rows, 1), shares / total)
            if variance < least_variance:
                best, least_variance = (rows, shares), variance
            shares = shares * (1 - scores)
            (left,) = shares.nonzero()
            rows, shares, total = rows[left], shares[left], math.fsum(shares.tolist())
        return weighted_mean(updates, np.bincount(*best, minlength=count))
