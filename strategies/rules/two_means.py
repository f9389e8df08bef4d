"""Split points into the two clusters of least summed squared distance to their means."""

from functools import cache

import numpy as np

MAX_POINTS_SOLVED_EXACTLY = 12
STARTS = 16
MAX_ITERATIONS = 100


def two_means(points: np.ndarray) -> np.ndarray:
    """A mask of one cluster. It is empty if the points are all equal.

    Few points get the best of all splits. More get the best of Lloyd's algorithm from several
    starts. Neither draws random numbers.
    """
    count = len(points)
    if (points == points[0]).all():
        return np.zeros(count, bool)
    centred = points - points.sum(0) / count
    gram = centred @ centred.T
    few = count <= MAX_POINTS_SOLVED_EXACTLY
    splits = _all_splits(count) if few else _scaled(_lloyd_splits(gram))
    between_clusters = np.einsum("ij,ij->j", gram @ splits, splits)
    return splits[:, between_clusters.argmax()] > 0


@cache
def _all_splits(count: int) -> np.ndarray:
    return _scaled(np.arange(1, 2 ** (count - 1))[:, None] >> np.arange(count) & 1)


def _scaled(masks: np.ndarray) -> np.ndarray:
    """A column s for each split, such that s' G s ranks the spread between its clusters."""
    sizes = masks.sum(1)
    return np.ascontiguousarray(masks.T / np.sqrt(sizes * (masks.shape[1] - sizes)))


def _lloyd_splits(gram: np.ndarray) -> np.ndarray:
    """Each start puts the boundary through the mean, facing one of the outermost points."""
    count = len(gram)
    outermost = gram.diagonal().argsort()[-STARTS:]
    splits = np.vstack([gram[outermost] > 0, np.arange(count) == outermost[-1]])
    for _ in range(MAX_ITERATIONS):
        splits = splits[splits.any(1) & ~splits.all(1)]
        moved = _distances(gram, splits) < _distances(gram, ~splits)
        if (moved == splits).all() or not (moved.any(1) & ~moved.all(1)).any():
            break
        splits = moved
    return splits[splits.any(1) & ~splits.all(1)]


def _distances(gram: np.ndarray, members: np.ndarray) -> np.ndarray:
    """Squared distances to each cluster's mean, less each point's own squared norm."""
    weights = members / members.sum(1, keepdims=True)
    products = weights @ gram
    return (products * weights).sum(1, keepdims=True) - 2 * products
