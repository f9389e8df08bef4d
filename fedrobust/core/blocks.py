"""Parts of a large matrix: blocks whose temporaries stay in cache, and samples."""

import numpy as np
from torch import Tensor

VALUES_PER_BLOCK = 1 << 19
MIN_WIDTH = 256


def column_blocks(count: int, size: int, copies: int = 1) -> list[slice]:
    """Slices of a count x size matrix, for work that holds `copies` of a block at once."""
    width = max(MIN_WIDTH, VALUES_PER_BLOCK // (count * copies))
    return [slice(start, start + width) for start in range(0, size, width)]


def sampled_columns(updates: Tensor, count: int, source: np.random.Generator) -> Tensor:
    """`count` distinct columns, or all if there are no more."""
    if count >= updates.shape[1]:
        return updates
    return updates[:, np.sort(source.choice(updates.shape[1], count, replace=False))]
