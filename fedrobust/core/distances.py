"""Distances between all pairs of updates, which stay right when some are huge or near-equal."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from fedrobust.core.blocks import column_blocks

COLUMNS_TO_FIND_A_CENTRE = 64
MAX_CANCELLATION = 64
MAX_ROWS_COMPARED_DIRECTLY = 16
MAX_VALUE = 1e140


def squared_distances(updates: Tensor) -> Tensor:
    """The symmetric n x n matrix of squared distances between rows, in float64.

    A few rows on a CPU are subtracted pair by pair, unless that overflows. More go through the Gram
    matrix about a central row. That blurs the distances among rows far nearer each other than the
    centre, so each such group is measured again about one of its own.
    """
    if len(updates) <= MAX_ROWS_COMPARED_DIRECTLY and updates.device.type == "cpu":
        direct = _direct_squares(updates)
        if direct.max() < MAX_VALUE**2:
            return torch.from_numpy(direct)
    squares = np.empty((len(updates), len(updates)))
    sample = _sample(updates)
    pending = [np.arange(len(updates))]
    while pending:
        members = pending.pop()
        rows = updates if len(members) == len(updates) else [updates[i] for i in members]
        gram = gram_matrix(rows, _central(sample[members]))
        squares[members[:, None], members] = among = _squares(gram)
        blurred = among * MAX_CANCELLATION < gram.diagonal() + gram.diagonal()[:, None]
        pending += [members[group] for group in linked_groups(blurred)]
    return torch.from_numpy(squares).to(updates.device)


def central_gram(updates: Tensor) -> np.ndarray:
    """The Gram matrix about a row whose ball around a majority is close to the smallest."""
    centre = _central(_sample(updates))
    for _ in range(len(updates)):
        gram = gram_matrix(updates, centre)
        radii = np.sort(_squares(gram))[:, len(gram) // 2].clip(0)
        if radii[centre] <= MAX_CANCELLATION * radii.min():
            break
        centre = int(radii.argmin())
    return gram


def linked_groups(linked: np.ndarray) -> Iterator[np.ndarray]:
    """Masks of a symmetric graph's connected components that have two or more members."""
    linked = linked | np.eye(len(linked), dtype=bool)
    left = linked.sum(1) > 1
    while left.any():
        group = linked[left.argmax()]
        while ((grown := linked[group].any(0)) != group).any():
            group = grown
        left &= ~group
        yield group


def _direct_squares(updates: Tensor) -> np.ndarray:
    blocks = column_blocks(*updates.shape)
    pairs = sum(torch.pdist(updates[:, columns]).double().square() for columns in blocks)
    upper = np.zeros((len(updates), len(updates)))
    upper[~np.tri(len(updates), dtype=bool)] = pairs
    return upper + upper.T


def _sample(updates: Tensor) -> np.ndarray:
    stride = max(1, updates.shape[1] // COLUMNS_TO_FIND_A_CENTRE)
    return updates[:, ::stride].double().clamp(-MAX_VALUE, MAX_VALUE).cpu().numpy()


def _central(sample: np.ndarray) -> int:
    """The row nearest the sample's median. A poor choice costs a second pass, and no accuracy."""
    return int(np.abs(sample - np.sort(sample, 0)[len(sample) // 2]).sum(1).argmin())


def _squares(gram: np.ndarray) -> np.ndarray:
    return (gram.diagonal() + gram.diagonal()[:, None]) - (gram + gram.T)


def gram_matrix(rows: Tensor | list[Tensor], centre: int | None, wide: bool = False) -> np.ndarray:
    """Inner products of `rows` about one of them or about zero, summed over blocks in float64.

    If they overflow, they are taken again in float64, with values beyond `MAX_VALUE` cut to it.
    """
    gram = rows[0].new_zeros((len(rows), len(rows)), dtype=torch.float64)
    for columns in column_blocks(len(rows), len(rows[0])):
        if isinstance(rows, Tensor):
            block = rows[:, columns]
        else:
            block = torch.stack([row[columns] for row in rows])
        if wide:
            block = block.double().clamp(-MAX_VALUE, MAX_VALUE)
        if centre is not None:
            block = block - block[centre]
        # Not NumPy's symmetric product: its threads and torch's would take turns to spin.
        gram += block @ block.T
    sums = gram.cpu().numpy()
    fits = wide or np.abs(sums).max() < MAX_VALUE**2
    return sums if fits else gram_matrix(rows, centre, wide=True)
