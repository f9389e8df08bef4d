"""From a client's evidence to its share of each true class under each label."""

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import nnls

from strategies.rules.label_audit.evidence import Evidence, gram

# A class that the model gets right has a template near zero, which could take any share for free.
RIDGE = 0.01


def estimate(evidence: Evidence) -> np.ndarray:
    """True class x given label, for one client. The shares sum to 1, or are 0 if nothing fits."""
    mix = fit(evidence.matches, gram(evidence.overlaps))
    mix = sharpened(excused(mix, evidence.lookalikes / evidence.amount))
    return mix / (mix.sum() or 1)


def fit(matches: np.ndarray, products: np.ndarray) -> np.ndarray:
    """Non-negative least squares from its normal equations, up to a positive factor."""
    size = len(products)
    root = np.linalg.cholesky(products / products.trace() * size + RIDGE * np.eye(size))
    target = solve_triangular(root, matches.ravel() / (np.abs(matches).max() or 1), lower=True)
    return nnls(root.T, target, maxiter=30 * size)[0].reshape(matches.shape)


def excused(mix: np.ndarray, lookalikes: np.ndarray) -> np.ndarray:
    """A label is taken to be right as far as the public set itself mixes up the two classes."""
    doubted = mix * np.minimum(lookalikes + lookalikes.T, 1)
    return mix - doubted + np.diag(doubted.sum(0))


def sharpened(mix: np.ndarray) -> np.ndarray:
    """Deal each label's total over the classes by squares, since templates' noise spreads it."""
    squares = np.square(mix)
    totals = squares.sum(0)
    return squares * mix.sum(0) / np.where(totals > 0, totals, 1)


def mislabelled(confusions: np.ndarray) -> np.ndarray:
    """Each client's share off the diagonal."""
    return confusions.sum((1, 2)) - confusions.trace(axis1=1, axis2=2)
