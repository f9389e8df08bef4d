import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from fedrobust.core.config.values import Positive
from strategies.rules.base import Aggregate, Context, Rule
from strategies.rules.distances import cosines
from strategies.rules.weighting import weighted_sum


class FoolsGold(Rule):
    """Weight down clients whose updates, summed over rounds, point the same way.

    With v_i client i's greatest cosine to another, cos_ij is scaled by v_i / v_j where that is
    below 1 (pardoning). a_i = 1 - max_j cos_ij is divided by its greatest value, and the weight is
    confidence * (logit(a_i) + 0.5), cut to [0, 1] (Fung, Yoon and Beschastnikh, 2020). As in their
    code for deep models, the sums are of the last dense layer's weights, and the result is divided
    by n. Without such a layer, ours sums whole updates. It promises nothing against one attacker.
    """

    name = "foolsgold"
    needs_identities = True
    confidence: Positive = Field(default=1.0, description="slope of the logit")

    def __call__(self, updates: Tensor, context: Context) -> Aggregate:
        layer = context.last_layer
        rows = updates[:, layer.start : layer.stop] if layer else updates
        most = torch.finfo(updates.dtype).max
        sums = {
            str(client): (row + context.history.get(str(client), 0)).clamp_(-most, most)
            for client, row in zip(context.clients, rows, strict=True)
        }
        weights = self._weights(cosines(list(sums.values()))) / len(updates)
        return weighted_sum(updates, weights)._replace(history={**context.history, **sums})

    def _weights(self, similarities: np.ndarray) -> np.ndarray:
        np.fill_diagonal(similarities, 0)
        greatest = similarities.max(1)
        pardons = np.ones_like(similarities)
        np.divide(greatest[:, None], greatest, out=pardons, where=greatest[:, None] < greatest)
        unlike = 1 - (similarities * pardons).max(1)
        unlike /= unlike.max() or 1
        with np.errstate(divide="ignore"):
            return (self.confidence * (np.log(unlike / (1 - unlike)) + 0.5)).clip(0, 1)
