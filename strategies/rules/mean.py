from torch import Tensor

from fedrobust.core.numerics.blocks import combination, row_mean
from strategies.rules.base import Aggregate, Context, Rule


class Mean(Rule):
    """The unweighted mean.

    One arbitrary update moves it anywhere. Against wrong labels on heterogeneous data it can
    beat every robust rule (Peng et al.).
    """

    name = "mean"

    def __call__(self, updates: Tensor, context: Context) -> Aggregate:
        count = updates.shape[0]
        weights = updates.new_full((count,), 1 / count)
        return Aggregate(combination(weights, updates), weights)

    def combine_buffers(self, changes: Tensor, context: Context) -> Tensor:
        return row_mean(changes)
