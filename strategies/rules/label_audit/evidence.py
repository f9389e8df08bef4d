"""Least-squares evidence of which classes a client holds, and which labels it gives them.

A sample with features h, prediction p and label l has the last-layer gradient (p - e_l) h^T. The
template T[c, l] is the mean of that over the public samples of class c. A client's expected
gradient is about sum(mix[c, l] T[c, l]), where mix[c, l] is its share of class c labelled l.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from strategies.rules.label_audit.head import Reading


class Evidence(NamedTuple):
    """A row a client. Evidence from several rounds adds up.

    `matches[c, l]` is the update's inner product with T[c, l]. `overlaps` holds the templates'
    products with each other, in the C^3 form that `gram` expands. `lookalikes[c, d]` is the share
    of class c's public samples that lie nearer the mean of class d than that of the rest of c.
    """

    matches: np.ndarray
    overlaps: np.ndarray
    lookalikes: np.ndarray
    amount: np.ndarray


def gather(reading: Reading, updates: np.ndarray, amounts: np.ndarray) -> Evidence | None:
    """Each of `updates` is a weighted sum of last-layer updates, whose weights total its amount.

    None if the features tell no samples apart.
    """
    features, predictions, labels = reading
    if not (np.isfinite(predictions).all() and np.isfinite(features).all()):
        return None
    members = np.eye(predictions.shape[1])[labels].T
    averages = members / members.sum(1, keepdims=True)
    if (basis := _whitening(features, features - (averages @ features)[labels])) is None:
        return None
    features, updates = features @ basis, updates @ basis
    means = averages @ features
    predicted = (averages[:, None] * predictions.T) @ features
    flat = predicted.reshape(len(means), -1)
    matches = (updates.reshape(len(updates), -1) @ flat.T)[..., None] - means @ updates.mT
    crossed = (flat @ flat.T / 2)[..., None] - means @ predicted.mT
    overlaps = np.dstack([crossed, means @ means.T])

    distances = np.square(features[:, None] - means).sum(2)
    counts = members.sum(1)[labels]
    to_the_rest = distances[members.T > 0] * (counts / (counts - 1)) ** 2
    lookalikes = averages @ (distances <= to_the_rest[:, None])
    for_each = np.multiply.outer
    return Evidence(matches, for_each(amounts, overlaps), for_each(amounts, lookalikes), amounts)


def gram(overlaps: np.ndarray) -> np.ndarray:
    """One client's products of T[c, l] and T[d, k], with a row for each (c, l)."""
    classes = len(overlaps)
    crossed, means = overlaps[:, None, :, :-1], overlaps[..., -1]
    products = crossed + crossed.transpose(2, 3, 0, 1)
    labels = np.arange(classes)
    products[:, labels, :, labels] += means
    return products.reshape(classes**2, -1)


def _whitening(features: np.ndarray, within_class: np.ndarray) -> np.ndarray | None:
    """A basis in which the common mean, and the spread within a class, count for little."""
    span = np.linalg.qr(features.T).Q
    centre = features.mean(0)
    spread = np.square(features - centre).sum() / span.shape[1] / len(features)
    if spread <= 1e-12 * (centre @ centre):
        return None
    nuisance = np.vstack([within_class / len(features) ** 0.5, centre]) @ span
    root = np.linalg.cholesky(nuisance.T @ nuisance + spread * np.eye(span.shape[1]))
    return solve_triangular(root, span.T, lower=True).T
