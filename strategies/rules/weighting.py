"""From a weight for each update to the aggregate."""

import numpy as np
import torch
from torch import Tensor

from fedrobust.core.numerics.blocks import combination
from strategies.rules.base import Aggregate
from strategies.rules.order_statistics import coordinate_median


def weighted_sum(updates: Tensor, weights: np.ndarray) -> Aggregate:
    """A weight outside the type's normal range becomes 0: rounded, it might be far too large."""
    limits = torch.finfo(updates.dtype)
    smallest, greatest = limits.tiny, limits.max
    usable = [weight if smallest <= weight <= greatest else 0.0 for weight in weights.tolist()]
    return _combined(updates, usable)


def weighted_mean(updates: Tensor, shares: np.ndarray) -> Aggregate:
    """`shares` may be a mask. If all are zero, so is the result."""
    if shares.dtype == bool:
        return _combined(updates, shares / (np.count_nonzero(shares) or 1))
    return weighted_sum(updates, shares / (shares.sum() or 1))


def _combined(updates: Tensor, weights: np.ndarray | list[float]) -> Aggregate:
    own_type = np.float64 if updates.dtype is torch.float64 else np.float32
    coefficients = torch.from_numpy(np.asarray(weights, own_type)).type_as(updates)
    return Aggregate(combination(coefficients, updates), coefficients)


def clipped_mean(updates: Tensor, kept: np.ndarray, norms: np.ndarray, bound: float) -> Aggregate:
    """The mean of the kept updates, each scaled down to a norm of at most `bound`."""
    return weighted_sum(updates, clipping_scales(norms, bound) * kept / (kept.sum() or 1))


def clipping_scales(norms: np.ndarray, bound: float) -> np.ndarray:
    return np.divide(bound, norms, out=np.ones(len(norms)), where=norms > bound)


def median_norm(norms: np.ndarray) -> float:
    """Unlike NumPy's median, this one cannot overflow."""
    return float(coordinate_median(torch.from_numpy(norms)[:, None]))


def least(scores: np.ndarray, count: int) -> np.ndarray:
    """A mask of the `count` least scores. A tie goes to the lower index."""
    chosen = np.zeros(len(scores), bool)
    chosen[scores.argsort(kind="stable")[:count]] = True
    return chosen
