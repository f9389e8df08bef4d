"""A covariance's top direction, from n x n squared distances and never a d x d matrix."""

import numpy as np

DECIMALS = 18


def centred_products(squares: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Inner products about the weighted mean. `squares` may have leading batch axes."""
    to_others = squares @ weights
    to_mean = to_others - (to_others @ weights)[..., None] / 2
    return (to_mean[..., :, None] + to_mean[..., None, :] - squares) / 2


def top_direction(squares: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
    """The weighted covariance's top eigenvalue, and each point's score along its direction.

    A score is the squared projection about the mean, divided by the greatest. `weights` sum to 1.
    """
    scaled = centred_products(squares, weights) * (roots := np.sqrt(weights))
    matrix = roots[:, None] * scaled
    unit = np.abs(matrix).max() or 1
    # LAPACK can fail to converge on entries hundreds of orders of magnitude apart.
    values, vectors = np.linalg.eigh((matrix / unit).round(DECIMALS))
    projections = np.abs(scaled @ vectors[:, -1])
    return float(values[-1] * unit), np.square(projections / (max(projections.tolist()) or 1))
