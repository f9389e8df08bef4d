from torch import Tensor

from strategies.rules.base import Aggregate, Context, Rule
from strategies.rules.order_statistics import mean_around_median


class MeaMed(Rule):
    """Per coordinate, the mean of the n - f values nearest the median.

    Needs n > 2f (Xie, Koyejo and Gupta, 2018). Of two values equally near, the lesser is kept.
    """

    name = "meamed"
    needs_f = True

    def __call__(self, updates: Tensor, context: Context) -> Aggregate:
        count = len(updates)
        return Aggregate(mean_around_median(updates, range(count), count - self.tolerated))
