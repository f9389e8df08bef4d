from torch import Tensor

from fedrobust.core.numerics.distances import squared_distances
from strategies.rules.base import Aggregate, Context, Rule
from strategies.rules.krum import krum_scores
from strategies.rules.order_statistics import mean_around_median


class Bulyan(Rule):
    """Pick n - 2f updates by repeated Krum; per coordinate, average those nearest their median.

    Krum runs again on those left after each pick, and n - 4f values are averaged. Needs
    n >= 4f + 3 (El Mhamdi, Guerraoui and Rouault, 2018). The last picks have too few updates left
    for Krum's condition: they score by at least one neighbour, and a tie goes to the first update.
    """

    name = "bulyan"
    needs_f = True

    @property
    def min_updates(self) -> int:
        return 4 * self.tolerated + 3

    def __call__(self, updates: Tensor, context: Context) -> Aggregate:
        count, f = len(updates), self.tolerated
        squares = squared_distances(updates)
        left, picked = list(range(count)), []
        for _ in range(count - 2 * f):
            scores = krum_scores(squares.take(left, 0).take(left, 1), f)
            picked.append(left.pop(scores.argmin()))
        return Aggregate(mean_around_median(updates, sorted(picked), count - 4 * f))
