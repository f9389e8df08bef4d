import math
from itertools import combinations, islice

import numpy as np
from torch import Tensor

from fedrobust.core.numerics.distances import squared_distances
from strategies.rules.base import Aggregate, Context, Rule
from strategies.rules.covariance import centred_products
from strategies.rules.weighting import weighted_mean

MAX_WORK = 10**8
VALUES_PER_BATCH = 1 << 15


class Smea(Rule):
    """The mean of the n - f updates whose covariance has the least top eigenvalue.

    Needs n > 2f (Allouah et al., 2023). Every subset's eigenvalue is computed exactly, so it
    refuses sizes where C(n, f) (n - f)^2 exceeds 10^8.
    """

    name = "smea"
    needs_f = True

    def shortfall(self, updates: int) -> str | None:
        if too_few := super().shortfall(updates):
            return too_few
        f = self.tolerated
        if math.comb(updates, f) * (updates - f) ** 2 > MAX_WORK:
            return f"smea with f={f} cannot finish; there are too many subsets of {updates}"
        return None

    def __call__(self, updates: Tensor, context: Context) -> Aggregate:
        count, size = len(updates), len(updates) - self.tolerated
        squares = squared_distances(updates)
        subsets = combinations(range(count), size)
        winners = []
        while batch := list(islice(subsets, max(1, VALUES_PER_BATCH // size**2))):
            rows = np.array(batch)
            among = squares[rows[:, :, None], rows[:, None]]
            tops = np.linalg.eigvalsh(centred_products(among, np.full(size, 1 / size)))[:, -1]
            winners.append((tops.min(), batch[tops.argmin()]))
        return weighted_mean(updates, np.bincount(min(winners)[1], minlength=count))
