from bisect import bisect_left

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from fedrobust.core.config.values import NonNegative
from fedrobust.core.numerics.distances import linked_groups
from fedrobust.core.runtime.seeds import stream
from strategies.rules.base import Aggregate, Context, Rule
from strategies.rules.distances import cosines, distance_array
from strategies.rules.weighting import clipped_mean, median_norm


class Flame(Rule):
    """Keep the majority cluster by cosine; clip to the median norm, average and add noise.

    The cluster is HDBSCAN's, with a least size of n // 2 + 1 and one sample a core. Each coordinate
    gets Gaussian noise of deviation `noise` times the median norm (Nguyen et al., 2022). It needs
    an honest majority. Ours takes cosines between updates, not between whole models.
    """

    name = "flame"
    noise: NonNegative = Field(default=0.001, description="noise deviation over the median norm")

    def __call__(self, updates: Tensor, context: Context) -> Aggregate:
        norms = distance_array(updates)
        median = median_norm(norms)
        aggregate = clipped_mean(updates, _majority(1 - cosines(updates)), norms, median)
        if self.noise:
            source = stream(context.seed, "flame noise", context.round)
            draws = torch.from_numpy(source.standard_normal(updates.shape[1], np.float32))
            deviation = min(self.noise * median, torch.finfo(updates.dtype).max)
            aggregate.vector.add_(draws.to(updates), alpha=deviation)
        return aggregate


def _majority(distances: np.ndarray) -> np.ndarray:
    """With these settings, HDBSCAN keeps the first majority that single linkage joins."""
    count = len(distances)

    def joined_within(reach: float) -> list[np.ndarray]:
        return [group for group in linked_groups(distances <= reach) if 2 * group.sum() > count]

    if count == 1:
        return np.ones(1, bool)
    reaches = np.unique(distances)
    first = bisect_left(reaches, 1, key=lambda reach: len(joined_within(reach)))
    return joined_within(reaches[first])[0]
