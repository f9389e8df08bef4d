import numpy as np
import torch
from torch import Tensor

from fedrobust.core.runtime.errors import InputError
from strategies.rules.base import Aggregate, Context, Rule
from strategies.rules.two_means import two_means
from strategies.rules.weighting import weighted_mean

TINY = np.finfo(float).tiny


class LFighter(Rule):
    """Cluster the updates by the last layer's two busiest classes; keep the more varied cluster.

    Jebreel et al.'s defence, as Peng et al. run it. A cluster scores its size times one minus the
    mean of its members' least cosine similarities, a member's own counting as 0. Ours: 2-means
    draws no random start, and a tie keeps the cluster with the shorter rows. It promises nothing
    against arbitrary updates.
    """

    name = "lfighter"

    def __call__(self, updates: Tensor, context: Context) -> Aggregate:
        if (layer := context.last_layer) is None:
            raise InputError(
                "lfighter needs the shapes of the model's layers, and a dense layer among them"
            )
        rows = layer.view(updates).cpu().numpy().astype(float)
        if updates.dtype == torch.float64:
            # The squares of a narrower type always fit.
            rows /= max(np.abs(rows).max(), TINY)
        busiest = np.sqrt(np.vecdot(rows, rows)).sum(0).argsort()[-2:]
        points = rows.take(busiest, 1).reshape(len(rows), -1)
        return weighted_mean(updates, _more_varied(points, two_means(points)))


def _more_varied(points: np.ndarray, split: np.ndarray) -> np.ndarray:
    norms = np.sqrt(np.vecdot(points, points))
    directions = points / np.maximum(norms, TINY)[:, None]
    similarities = (directions @ directions.T) * (split[:, None] == split)
    np.fill_diagonal(similarities, 0)
    scores, lengths = (np.bincount(split, each, 2) for each in (1 - similarities.min(1), norms))
    return split if (scores[1], -lengths[1]) >= (scores[0], -lengths[0]) else ~split
