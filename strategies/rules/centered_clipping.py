import numpy as np
from pydantic import Field
from torch import Tensor

from fedrobust.core.config.values import Count, Positive
from strategies.rules.base import Aggregate, Context, Rule
from strategies.rules.distances import distance_array
from strategies.rules.weighting import weighted_sum


class CenteredClipping(Rule):
    """v += mean(clip(x_i - v, tau)), where v starts at zero and carries over between rounds.

    No update moves v by more than tau / n a step (Karimireddy, He and Jaggi, 2021).
    """

    name = "centered-clipping"
    tau: Positive = Field(default=0.3, description="clipping radius")
    steps: Count = Field(default=1, description="clipping steps a round")

    def __call__(self, updates: Tensor, context: Context) -> Aggregate:
        centre = context.history.get("centre")
        for _ in range(self.steps):
            distances = distance_array(updates, centre)
            shares = self.tau / np.maximum(distances, self.tau) / len(updates)
            vector, weights, _ = weighted_sum(updates, shares)
            centre = vector if centre is None else vector.add_(centre, alpha=1 - shares.sum())
        return Aggregate(vector, weights, {"centre": vector})
