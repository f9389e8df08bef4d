"""Distances between all pairs of updates, which stay right when some are huge or near-equal."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedrobust.core.numerics.blocks import column_blocks
from fedrobust.core.runtime.threads import in_threads

COLUMNS_TO_FIND_A_CENTRE = 64
MAX_CANCELLATION = 64
MAX_ROWS_COMPARED_DIRECTLY = 16
MAX_ROWS_THAT_NARROW_A_BLOCK = 128
MAX_VALUE = 1e140


def squared_distances(updates: Tensor, rows: Sequence[int] | None = None) -> np.ndarray:
    """The symmetric matrix of squared distances between these rows, or all, in float64.

    A few rows on a CPU are subtracted pair by pair, unless that overflows. More go through the Gram
    matrix about a central row. That blurs the distances among rows far nearer each other than the
    centre, so each such group is measured again about one of its own.
    """
    if (squares := _direct_squares(updates)) is None:
        squares = _squares_by_groups(updates, range(len(updates)) if rows is None else rows)
    return squares if rows is None else squares[np.ix_(rows, rows)]


def central_gram(updates: Tensor) -> np.ndarray:
    """The Gram matrix about a row whose ball around a majority is close to the smallest."""
    if (squares := _direct_squares(updates)) is not None:
        radii = _majority_radii(squares)
        lengths = squares[radii.argmin()]
        # The distances to a far row would not resolve its products with the near ones.
        if lengths.max() <= MAX_CANCELLATION * radii.min():
            return (lengths + lengths[:, None] - squares) / 2
    centre = _central(_sample(updates))
    for _ in range(len(updates)):
        gram = gram_matrix(updates, centre)
        radii = _majority_radii(_squares(gram))
        if radii[centre] <= MAX_CANCELLATION * radii.min():
            break
        centre = int(radii.argmin())
    return gram


def gram_matrix(rows: Tensor | list[Tensor], centre: int | None, wide: bool = False) -> np.ndarray:
    """Inner products of `rows` about one of them or about zero, summed over blocks in float64.

    If they overflow, they are taken again in float64, with values beyond `MAX_VALUE` cut to it.
    """
    blocks = column_blocks(min(len(rows), MAX_ROWS_THAT_NARROW_A_BLOCK), len(rows[0]))
    if rows[0].is_cpu:
        # Unlike torch, NumPy computes only half of a symmetric product.
        arrays = rows.numpy() if isinstance(rows, Tensor) else [row.numpy() for row in rows]
        with np.errstate(over="ignore", invalid="ignore"):
            sums = np.sum(in_threads(partial(_products, np, arrays, centre, wide), blocks), 0)
    else:
        sums = _products(torch, rows, centre, wide, blocks).cpu().numpy()
    fits = wide or np.abs(sums).max() < MAX_VALUE**2
    return sums if fits else gram_matrix(rows, centre, wide=True)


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


def _squares_by_groups(updates: Tensor, rows: Sequence[int]) -> np.ndarray:
    squares = np.empty((len(updates), len(updates)))
    sample = _sample(updates)
    pending = [np.sort(rows)]
    while pending:
        members = pending.pop()
        gram = gram_matrix(_rows(updates, members), _central(sample[members]))
        squares[members[:, None], members] = among = _squares(gram)
        blurred = among * MAX_CANCELLATION < gram.diagonal() + gram.diagonal()[:, None]
        pending += [members[group] for group in linked_groups(blurred)]
    return squares


def _direct_squares(updates: Tensor) -> np.ndarray | None:
    """None if the rows are too many, or a square overflows."""
    count = len(updates)
    if count > MAX_ROWS_COMPARED_DIRECTLY or not updates.is_cpu:
        return None
    blocks = column_blocks(*updates.shape)
    parts = [updates[:, columns] for columns in blocks] if len(blocks) > 1 else [updates]
    pairs = np.zeros(1 + count * (count - 1) // 2)
    for part in parts:
        distances = torch.pdist(part).tolist()
        if not sum(distances) < MAX_VALUE:
            return None
        pairs[1:] += np.square(distances)
    return pairs[_pair_numbers(count)]


@cache
def _pair_numbers(count: int) -> np.ndarray:
    """Each pair's place in `pdist`, counted from 1, and 0 on the diagonal."""
    numbers = np.zeros((count, count), int)
    numbers[np.triu_indices(count, 1)] = np.arange(count * (count - 1) // 2) + 1
    return numbers + numbers.T


def _rows(updates: Tensor, members: np.ndarray) -> Tensor | list[Tensor]:
    """Without a copy. `members` are in rising order."""
    if members[-1] - members[0] < len(members):
        return updates[members[0] : members[-1] + 1]
    return [updates[row] for row in members]


def _majority_radii(squares: np.ndarray) -> np.ndarray:
    return np.maximum(np.sort(squares)[:, len(squares) // 2], 0)


def _sample(updates: Tensor) -> np.ndarray:
    stride = max(1, updates.shape[1] // COLUMNS_TO_FIND_A_CENTRE)
    return updates[:, ::stride].double().clamp(-MAX_VALUE, MAX_VALUE).cpu().numpy()


def _central(sample: np.ndarray) -> int:
    """The row nearest the sample's median. A poor choice costs a second pass, and no accuracy."""
    return int(np.abs(sample - np.sort(sample, 0)[len(sample) // 2]).sum(1).argmin())


def _squares(gram: np.ndarray) -> np.ndarray:
    return (gram.diagonal() + gram.diagonal()[:, None]) - (gram + gram.T)


@np.errstate(over="ignore", invalid="ignore")
def _products(
    library: Any, rows: Any, centre: int | None, wide: bool, blocks: Sequence[slice]
) -> Any:
    count, first = len(rows), rows[0]
    total = library.zeros((count, count), dtype=library.float64, device=first.device)
    # One scratch block: mapping fresh memory for each costs as much as the arithmetic.
    scratch = library.empty((count, len(first[blocks[0]])), dtype=first.dtype, device=first.device)
    for columns in blocks:
        room = scratch[:, : len(first) - columns.start]
        if isinstance(rows, list):
            block = library.stack([row[columns] for row in rows], out=room)
        else:
            block = rows[:, columns]
        if wide:
            block = room = library.asarray(block, dtype=library.float64).clip(-MAX_VALUE, MAX_VALUE)
        if centre is not None:
            block = library.subtract(block, library.asarray(block[centre], copy=True), out=room)
        total += library.inner(block, block)
    return total
