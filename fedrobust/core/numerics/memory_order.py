import torch
from torch import Tensor


def channels_last(values: Tensor) -> Tensor:
    """The memory order in which convolution libraries and pooling are fastest."""
    if values.ndim != 4 or values.stride(1) == 1:
        return values
    return torch.empty_like(values, memory_format=torch.channels_last).copy_(values)
