import math
import statistics
from collections.abc import Sequence
from numbers import Real

import numpy as np
from torch import Tensor

from strategies.rules.base import Aggregate, Context
from strategies.rules.mean import Mean
from strategies.rules.weighting import weighted_mean

MAX_TIMES_THE_MEDIAN = 3
MAX_SIZE = 2**53


class FedAvg(Mean):
    """The mean weighted by sample counts.

    sum(n_i x_i) / sum(n_i) (McMahan et al., 2017). Self-reported counts are capped at three times
    their median. One arbitrary update moves it anywhere.
    """

    name = "fedavg"
    needs_identities = True

    def __call__(self, updates: Tensor, context: Context) -> Aggregate:
        if context.sizes is None or not any(context.sizes):
            return super().__call__(updates, context)
        return weighted_mean(updates, np.array(context.sizes, float))

    def combine_buffers(self, changes: Tensor, context: Context) -> Tensor:
        return FedAvg.__call__(self, changes, context).vector


def capped_sizes(reported: Sequence[object]) -> list[float]:
    """Self-reported sample counts, each capped at three times their lower median.

    Anything but a finite number above zero counts as zero. If the median is zero, the counts say
    too little to bound a liar, and all are taken as equal.
    """
    sizes = [_size(count) for count in reported]
    cap = MAX_TIMES_THE_MEDIAN * statistics.median_low(sizes or [0.0])
    return [min(size, cap) if cap else 1.0 for size in sizes]


def _size(count: object) -> float:
    if type(count) is int and 0 < count < MAX_SIZE:
        return float(count)
    if isinstance(count, bool) or not isinstance(count, Real):
        return 0.0
    try:
        size = float(count)
    except OverflowError:
        return 0.0
    return float(min(size, MAX_SIZE)) if 0 < size < math.inf else 0.0
