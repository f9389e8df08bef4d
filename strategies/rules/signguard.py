import math

import numpy as np
from pydantic import Field
from torch import Tensor

from fedrobust.core.config.values import Number, Positive, Share
from fedrobust.core.numerics.blocks import sampled_columns
from fedrobust.core.runtime.seeds import stream
from strategies.rules.base import Aggregate, Context, Rule
from strategies.rules.distances import distance_array
from strategies.rules.mean_shift import largest_cluster
from strategies.rules.weighting import clipped_mean, median_norm


class SignGuard(Rule):
    """Keep updates of ordinary norm and sign statistics; clip to the median norm and average.

    An update passes if its norm is within `lower` to `upper` times the median, and mean shift puts
    its shares of positive, zero and negative values in the largest cluster (Xu et al., 2022). If
    none passes, the result is zero. Their code samples one run of coordinates and starts mean
    shift from a grid; ours samples from the whole update and starts from every point.
    """

    name = "signguard"
    lower: Share = Field(default=0.1, description="least norm, as a multiple of the median")
    upper: Number = Field(default=3.0, ge=1, description="greatest norm, as such a multiple")
    share: Positive = Field(default=0.1, le=1, description="share of coordinates sampled for signs")

    def __call__(self, updates: Tensor, context: Context) -> Aggregate:
        source = stream(context.seed, "signguard coordinates", context.round)
        sample = sampled_columns(updates, math.ceil(self.share * updates.shape[1]), source)
        norms = distance_array(updates)
        median = median_norm(norms)
        in_band = (norms >= self.lower * median) & (norms <= self.upper * median)
        kept = in_band & largest_cluster(_sign_statistics(sample))
        return clipped_mean(updates, kept, norms, median)


def _sign_statistics(sample: Tensor) -> np.ndarray:
    """Each row's counts of positive, zero and negative values, over the greatest of each kind."""
    values = sample.cpu().numpy()
    positive, negative = (values > 0).sum(1), (values < 0).sum(1)
    counts = np.stack([positive, sample.shape[1] - positive - negative, negative], 1)
    return counts / counts.max(0).clip(1)
