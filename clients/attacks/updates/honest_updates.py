"""Statistics of the honest clients' updates, taken without a copy of them all."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fedrobust.core.numerics.blocks import combination
from fedrobust.core.numerics.distances import squared_distances


class HonestUpdates:
    """These `rows`, in rising order, of finite `updates`."""

    def __init__(self, updates: Tensor, rows: list[int]) -> None:
        self._updates, self._rows = updates, rows
        self.count, self.size = len(rows), updates.shape[1]

    def __getitem__(self, index: int) -> Tensor:
        return self._updates[self._rows[index]]

    def __iter__(self) -> Iterator[Tensor]:
        return (self._updates[row] for row in self._rows)

    @cached_property
    def mean(self) -> Tensor:
        shares = [0.0] * len(self._updates)
        for row in self._rows:
            shares[row] = 1 / self.count
        span = slice(self._rows[0], self._rows[-1] + 1)
        return combination(self._updates.new_tensor(shares[span]), self._updates[span])

    @cached_property
    def deviation(self) -> Tensor:
        """The sample standard deviation of each coordinate; zero for a single client."""
        squares = torch.zeros_like(self.mean)
        for offset in self._offsets():
            squares.addcmul_(offset, offset)
        return squares.div_(max(1, self.count - 1)).sqrt_()

    def extremes(self) -> tuple[Tensor, Tensor]:
        """Each coordinate's least and greatest value."""
        least, greatest = self[0].clone(), self[0].clone()
        for update in self:
            least.clamp_(max=update)
            greatest.clamp_(min=update)
        return least, greatest

    def along(self, direction: Tensor) -> Tensor:
        """Each (x_i - mean) . direction, in float64."""
        return torch.stack([offset.dot(direction) for offset in self._offsets()]).double()

    def squared_radii(self) -> Tensor:
        """Each update's squared distance from the mean, in float64."""
        return torch.stack([offset.dot(offset) for offset in self._offsets()]).double()

    def squared_distances(self) -> np.ndarray:
        """Between every two updates, in float64."""
        return squared_distances(self._updates, self._rows)

    def _offsets(self) -> Iterator[Tensor]:
        """Each x_i - mean in turn, in one vector that the next overwrites."""
        offset = torch.empty_like(self.mean)
        return (torch.sub(update, self.mean, out=offset) for update in self)
