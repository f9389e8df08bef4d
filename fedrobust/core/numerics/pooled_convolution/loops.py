"""The loops of the pooled convolution, over `samples x height x width x channels` images.

One row of a kernel's window is `span` values side by side. A maximum's corner is its place in its
pooling window, from 0 to 3 in reading order, or `NO_CORNER` if the ReLU made it zero.
"""

import numpy as np

from fedrobust.core.numerics.compiling import compiled
from fedrobust.core.numerics.pooled_convolution.lanes import (
    full_like,
    load,
    plus_multiple,
    store,
    where_larger,
)

NO_CORNER = -1


@compiled
def convolve_and_pool(
    images: np.ndarray,
    taps: np.ndarray,
    bias: np.ndarray,
    pooled: np.ndarray,
    corners: np.ndarray,
    rows: int,
    span: int,
    channels: int,
    padded_filters: int,
    at_once: int,
) -> None:
    values, line = images.reshape(-1), images.shape[2] * channels
    for window, (sample, y, x) in enumerate(np.ndindex(pooled.shape[:3])):
        origin = (sample * images.shape[1] + 2 * y) * line + 2 * x * channels
        for first in range(0, padded_filters, at_once):
            a = b = c = d = load(bias, first, at_once)
            for row in range(rows):
                for column in range(span):
                    weights = load(taps, (row * span + column) * padded_filters + first, at_once)
                    at = origin + row * line + column
                    # Numba would test each signed index for one that counts from the end.
                    a = plus_multiple(a, weights, values[np.uintp(at)])
                    b = plus_multiple(b, weights, values[np.uintp(at + channels)])
                    c = plus_multiple(c, weights, values[np.uintp(at + line)])
                    d = plus_multiple(d, weights, values[np.uintp(at + line + channels)])
            best, corner = full_like(a, 0), full_like(a, NO_CORNER)
            for number, rival in enumerate((a, b, c, d)):
                corner = where_larger(rival, best, full_like(a, number), corner)
                best = where_larger(rival, best, rival, best)
            store(pooled, window * pooled.shape[3] + first, best)
            store(corners, window * pooled.shape[3] + first, corner)


@compiled
def spread_errors(
    images: np.ndarray,
    kernels: np.ndarray,
    corners: np.ndarray,
    errors: np.ndarray,
    for_images: np.ndarray,
    for_kernels: np.ndarray,
    for_bias: np.ndarray,
    rows: int,
    padded_span: int,
    channels: int,
    filters: int,
) -> None:
    """Add to each gradient, except to an empty `for_images` or `for_kernels`."""
    count, height, width, _ = errors.shape
    line = images.shape[2] * channels
    offsets = np.array([0, channels, line, line + channels])
    live = np.empty(width * filters, np.uintp)
    for sample, y in np.ndindex(count, height):
        own, chosen = errors[sample, y].reshape(-1), corners[sample, y].reshape(-1)
        # Listed first, since a branch on each error would often be mispredicted.
        found = 0
        for index in range(len(own)):
            live[np.uintp(found)] = index
            found += (own[index] != 0) & (chosen[index] != NO_CORNER)
        for place in live[:found]:
            x, kernel = np.intp(place // np.uintp(filters)), np.intp(place % np.uintp(filters))
            origin = (sample * images.shape[1] + 2 * y) * line + 2 * x * channels
            origin += offsets[np.uintp(np.int32(chosen[place]))]
            error, start = own[place], kernel * rows * padded_span
            for_bias[np.uintp(kernel)] += error
            for row in range(rows if len(for_kernels) else 0):
                at, tap = origin + row * line, start + row * padded_span
                total, seen = load(for_kernels, tap, padded_span), load(images, at, padded_span)
                store(for_kernels, tap, plus_multiple(total, seen, error))
            for row in range(rows if len(for_images) else 0):
                at, tap = origin + row * line, start + row * padded_span
                total, weights = load(for_images, at, padded_span), load(kernels, tap, padded_span)
                store(for_images, at, plus_multiple(total, weights, error))
