"""Distances from one point, and cosines, that stay right when an update is huge."""

import math

import numpy as np
import torch
from torch import Tensor

from fedrobust.core.numerics.blocks import column_blocks
from fedrobust.core.numerics.distances import MAX_CANCELLATION, gram_matrix


def distance_array(updates: Tensor, centre: Tensor | None = None) -> np.ndarray:
    """Each row's distance from `centre`, or from zero, in float64."""
    if updates.is_cpu:
        distances = np.sqrt(_squares(updates.numpy(), None if centre is None else centre.numpy()))
    else:
        offsets = updates if centre is None else updates - centre
        distances = torch.linalg.vector_norm(offsets, dim=1).cpu().double().numpy()
    for row in np.isinf(distances).nonzero()[0]:
        # Squares overflowed. Left infinite, an attacker would tie with the honest clients.
        centre = updates.new_zeros(()) if centre is None else centre
        scale = torch.maximum(updates[row].abs().max(), centre.abs().max()).double()
        offset = updates[row].double() / scale - centre.double() / scale
        distances[row] = float(offset.norm() * scale)
    return distances


def cosines(rows: Tensor | list[Tensor]) -> np.ndarray:
    """The n x n cosine similarities: 0 for a zero row, and exactly 1 for parallel rows."""
    gram = gram_matrix(rows, None)
    norms = np.sqrt(gram.diagonal())
    norms[norms == 0] = math.inf
    values = ((gram + gram.T) / 2 / np.outer(norms, norms)).clip(-1)
    values[values > 1 - 16 * torch.finfo(rows[0].dtype).eps] = 1
    return values


@np.errstate(over="ignore", invalid="ignore")
def _squares(rows: np.ndarray, centre: np.ndarray | None) -> np.ndarray:
    """As |x|^2 + |c|^2 - 2 x.c, which writes nothing. Where that cancels, it subtracts first."""
    sums, products = np.zeros(len(rows)), np.zeros(len(rows))
    for columns in column_blocks(*rows.shape):
        block = rows[:, columns]
        sums += np.vecdot(block, block)
        if centre is not None:
            sums += np.vecdot(part := centre[columns], part)
            products += np.vecdot(block, part)
    if centre is None:
        return sums
    squares = sums - products - products
    for row, (square, total) in enumerate(zip(squares.tolist(), sums.tolist(), strict=True)):
        if not total / MAX_CANCELLATION <= square < math.inf:
            offsets = (rows[row, part] - centre[part] for part in column_blocks(8, len(centre)))
            squares[row] = sum(float(np.vecdot(offset, offset)) for offset in offsets)
    return squares
