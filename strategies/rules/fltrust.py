import numpy as np
from torch import Tensor

from fedrobust.core.runtime.errors import InputError
from strategies.rules.base import Aggregate, Context, Rule
from strategies.rules.distances import distance_array
from strategies.rules.weighting import weighted_sum

MIN_NORM = 1e-15


class FlTrust(Rule):
    """Rescale updates to the norm of the server's own; weight each by its cosine to it.

    sum(t_i x_i |g| / |x_i|) / sum(t_i), where g is the server's update on the public set and
    t_i = max(0, cos(x_i, g)) (Cao et al., 2021). The result is never longer than g, however many
    updates are faulty. Ours: it is zero if none is trusted, and an update too short or too long to
    rescale in its floating-point type counts for nothing.
    """

    name = "fltrust"
    needs_public_set = True
    needs_public_update = True

    def __call__(self, updates: Tensor, context: Context) -> Aggregate:
        if context.public_update is None:
            raise InputError("fltrust needs public_update, the server's update on a public set")
        own = context.public_update()
        length = float(distance_array(own[None])[0])
        norms = distance_array(updates)
        along = (updates @ (own.double() / length).to(updates.dtype)).cpu().numpy()
        # Below MIN_NORM squares underflow, and an understated norm would enlarge the update.
        trusted = np.isfinite(along) & (along > 0) & (norms > MIN_NORM)
        weights = np.zeros(len(updates))
        with np.errstate(all="ignore"):
            trust = along[trusted] / norms[trusted]
            weights[trusted] = trust / trust.sum() * (length / norms[trusted])
        return weighted_sum(updates, weights)
