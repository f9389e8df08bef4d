"""Picks the server's small labelled set."""

import numpy as np

from fedrobust.core.runtime.errors import InputError
from fedrobust.core.runtime.seeds import stream


def take_public_set(
    split: list[np.ndarray], labels: np.ndarray, size: int, per_class: bool, seed: int
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The public samples' indices, and the split without them.

    They are taken after the split, so they do not change it, and never take a client's last
    sample. With one seed, a smaller public set is part of a larger one.
    """
    spare = np.sort(np.concatenate([own[1:] for own in split]))
    order = stream(seed, "public set").permutation(spare)
    groups = (
        [order[labels[order] == label] for label in np.unique(labels)] if per_class else [order]
    )
    if (available := min(map(len, groups))) < size:
        where = " in the rarest class" if per_class else ""
        raise InputError(f"is {size}, but the clients can spare only {available} samples{where}")
    public = np.concatenate([group[:size] for group in groups])
    taken = np.zeros(len(labels), bool)
    taken[public] = True
    return public, [own[~taken[own]] for own in split]
