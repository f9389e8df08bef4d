import numpy as np
from pydantic import Field
from torch import Tensor

from fedrobust.core.config.values import Count, Positive
from fedrobust.core.numerics.blocks import sampled_columns
from fedrobust.core.numerics.distances import squared_distances
from fedrobust.core.runtime.seeds import stream
from strategies.rules.base import Aggregate, Context, Rule
from strategies.rules.covariance import top_direction
from strategies.rules.weighting import least, weighted_mean


class Dnc(Rule):
    """On sampled coordinates, drop the updates that lie farthest along the top direction.

    Each repeat centres a fresh sample and drops the c f greatest squared projections on its top
    singular vector; those never dropped are averaged (Shejwalkar and Houmansadr, 2021). Needs
    n > 2f and n > c f. Ours: c f is rounded, and if every update was dropped, those dropped least
    often are kept. A huge value outside the sample passes.
    """

    name = "dnc"
    needs_f = True
    sized_by = ("f", "c")
    c: Positive = Field(default=1.0, lt=2**32, description="each repeat drops c times f updates")
    coordinates: Count = Field(default=10_000, description="coordinates sampled in each repeat")
    repeats: Count = Field(default=1, description="samples a round")

    @property
    def dropped(self) -> int:
        return round(self.c * self.tolerated)

    @property
    def min_updates(self) -> int:
        return max(super().min_updates, self.dropped + 1)

    def __call__(self, updates: Tensor, context: Context) -> Aggregate:
        count = len(updates)
        source = stream(context.seed, "dnc coordinates", context.round)
        passes = np.zeros(count)
        for _ in range(self.repeats):
            squares = squared_distances(sampled_columns(updates, self.coordinates, source))
            _, scores = top_direction(squares, np.full(count, 1 / count))
            passes += least(scores, count - self.dropped)
        return weighted_mean(updates, passes == passes.max())
