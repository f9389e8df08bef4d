import numpy as np
from pydantic import Field
from torch import Tensor

from fedrobust.core.config.values import Count, Positive
from fedrobust.core.numerics.distances import MAX_VALUE, central_gram
from strategies.rules.base import Aggregate, Context, Rule
from strategies.rules.weighting import least, weighted_sum


class GeometricMedian(Rule):
    """The point of least summed distance to the updates.

    The smoothed Weiszfeld iteration (Pillutla, Kakade and Harchaoui, 2022): z becomes the mean
    weighted by 1 / max(smoothing, |x_i - z|). It tolerates any minority. Ours starts from a central
    majority's mean, so a huge update costs no extra steps, and iterates on the Gram matrix.
    """

    name = "geometric-median"
    smoothing: Positive = Field(default=1e-6, description="shorter distances count as this long")
    tolerance: Positive = Field(
        default=1e-6, description="stop when the mean distance's gradient is this short"
    )
    max_steps: Count = Field(default=500, description="most steps a round")

    def __call__(self, updates: Tensor, context: Context) -> Aggregate:
        gram = central_gram(updates)
        count, lengths = len(gram), gram.diagonal()
        # The Gram matrix understates how far the other rows are, so they would pull too hard.
        measured = lengths < MAX_VALUE**2 / 2
        weights = least(lengths, count // 2 + 1) / (count // 2 + 1)
        for _ in range(self.max_steps):
            products = gram @ weights
            distances = np.sqrt(np.maximum(lengths - 2 * products + weights @ products, 0))
            pulls = measured / np.maximum(distances, self.smoothing)
            total = pulls.sum()
            step, weights = pulls / total - weights, pulls / total
            if abs(step @ gram @ step) ** 0.5 * total <= self.tolerance * count:
                break
        return weighted_sum(updates, weights)
