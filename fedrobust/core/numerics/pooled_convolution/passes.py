"""Lays out arrays for the loops, which move whole vectors and check no bounds.

So weights are padded with zeros, and an array that a loop may overrun has spare room after it.
"""

import math

import numpy as np

from fedrobust.core.numerics.pooled_convolution.lanes import WIDTH
from fedrobust.core.numerics.pooled_convolution.loops import convolve_and_pool, spread_errors

# A pooling window's four sums over this many filters fill 12 of a CPU's 16 vector registers.
MAX_FILTERS_AT_ONCE = 3 * WIDTH
CHANNELS_LAST, CHANNELS_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)

Gradient = np.ndarray | None


class PooledPass:
    """What goes in and comes out has torch's order of axes."""

    def __init__(self, images: np.ndarray, weight: np.ndarray, padding: tuple[int, int]) -> None:
        (count, channels, height, width), (top, left) = images.shape, padding
        self._kernels = weight.transpose(CHANNELS_LAST).copy()
        filters, rows, columns, expected = self._kernels.shape
        sides = height + 2 * top, width + 2 * left
        shape = count, (sides[0] - rows + 1) // 2, (sides[1] - columns + 1) // 2, filters
        if (channels, images.dtype) != (expected, weight.dtype) or min(shape[1:]) < 1:
            raise RuntimeError(
                f"{weight.dtype} weights of shape {weight.shape} do not fit {images.dtype} "
                f"images of shape {images.shape}"
            )
        self._inside = np.s_[:, top : top + height, left : left + width]
        self.images = self._with_room((count, *sides, channels), zeros=any(padding))
        self.images[self._inside] = images.transpose(CHANNELS_LAST)
        self.corners = self._with_room(shape)

    def forward(self, bias: np.ndarray) -> np.ndarray:
        filters, rows, columns, channels = self._kernels.shape
        at_once = filters + -filters % WIDTH if filters <= MAX_FILTERS_AT_ONCE else 2 * WIDTH
        taps = self._padded(self._kernels.reshape(filters, -1).T, at_once)
        pooled = self._with_room(self.corners.shape)
        arrays = self.images, taps, self._padded(bias, at_once), pooled, self.corners
        convolve_and_pool(arrays, (rows, columns * channels, channels, taps.shape[1], at_once))
        return pooled.transpose(CHANNELS_FIRST)

    def backward(
        self, errors: np.ndarray, to_images: bool, to_weights: bool
    ) -> tuple[Gradient, Gradient, Gradient]:
        """The gradients of the images, the weight and the bias."""
        filters, rows, columns, channels = shape = self._kernels.shape
        kernels = self._padded(self._kernels.reshape(filters, rows, -1), WIDTH)
        images, errors = self.images, np.ascontiguousarray(errors.transpose(CHANNELS_LAST))
        for_images = self._with_room(images.shape, zeros=True) if to_images else images[:0]
        for_kernels = np.zeros_like(kernels) if to_weights else kernels[:0]
        for_bias = np.zeros(filters, kernels.dtype)
        arrays = images, kernels, self.corners, errors, for_images, for_kernels, for_bias
        spread_errors(arrays, (rows, kernels.shape[2], channels, filters))
        for_weight = for_kernels[..., : columns * channels].reshape(-1, *shape[1:])
        return (
            for_images[self._inside].transpose(CHANNELS_FIRST) if to_images else None,
            for_weight.transpose(CHANNELS_FIRST) if to_weights else None,
            for_bias,
        )

    def _padded(self, values: np.ndarray, multiple: int) -> np.ndarray:
        *others, size = values.shape
        padded = np.zeros((*others, size + -size % multiple), self._kernels.dtype)
        padded[..., :size] = values
        return padded

    def _with_room(self, shape: tuple[int, ...], zeros: bool = False) -> np.ndarray:
        size = math.prod(shape)
        values = (np.zeros if zeros else np.empty)(size + MAX_FILTERS_AT_ONCE, self._kernels.dtype)
        return values[:size].reshape(shape)
