from typing import Annotated

from pydantic import Field
from torch import Tensor

from fedrobust.core.config.values import Count, OrNone
from fedrobust.core.numerics.distances import squared_distances
from strategies.rules.base import Aggregate, Context
from strategies.rules.krum import Krum, krum_scores
from strategies.rules.weighting import least, weighted_mean


class MultiKrum(Krum):
    """The unweighted mean of the m updates with the best Krum scores.

    The scores are computed once (Blanchard et al., 2017). Needs n >= 2f + 3, and n >= m + f so
    that it can leave out every faulty update.
    """

    name = "multi-krum"
    sized_by = ("f", "m")
    m: Annotated[Count | None, OrNone] = Field(
        default=None, description="updates to average; n - f if not given"
    )

    @property
    def min_updates(self) -> int:
        return max(super().min_updates, (self.m or 0) + self.tolerated)

    def __call__(self, updates: Tensor, context: Context) -> Aggregate:
        scores = krum_scores(squared_distances(updates), self.tolerated)
        return weighted_mean(updates, least(scores, self.m or len(updates) - self.tolerated))
