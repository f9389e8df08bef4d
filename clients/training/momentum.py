import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from clients.training.base import Training
from clients.training.cohort import Cohort
from fedrobust.core.config.values import Positive
from fedrobust.core.numerics.constants import constant


class Momentum(Training):
    """One minibatch a round: send m = (1 - alpha) m + alpha (gradient + weight_decay x).

    A client's first m is its first gradient, and the server steps by lr (Peng et al.). A
    minibatch is drawn uniformly, with replacement.
    """

    name = "momentum"
    sends_gradient = True
    update_kept_as = "momentum"
    working_copies = 0
    alpha: Positive = Field(default=0.1, le=1, description="weight of the new gradient")

    def updates(self, cohort: Cohort) -> Tensor:
        task, momenta = cohort.task, cohort.task.state.get("momentum")
        decay = cohort.weights * constant(self.weight_decay, cohort.weights.dtype)
        updates = cohort.new_updates()
        if momenta is None:
            shares = [1.0]
            updates.copy_(decay)
        elif task.fresh:
            shares = np.where(np.isin(task.clients, task.fresh), 1, self.alpha).tolist()
            torch.lerp(momenta, decay, decay.new_tensor(shares)[:, None], out=updates)
        else:
            shares = [self.alpha]
            torch.lerp(momenta, decay, self.alpha, out=updates)
        cohort.add_gradients(updates, cohort.weights, cohort.draw(self.batch_size), shares)
        return updates

    def largest_batch(self, samples: int) -> int:
        return samples if self.batch_size == "full" else self.batch_size
