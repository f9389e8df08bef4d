import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.functional import conv2d, max_pool2d

from fedrobust.core.numerics.pooled_convolution import can_fuse, pooled_convolution
from tests.toys import seeded


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def plain(images, weight, bias, padding):
    return max_pool2d(conv2d(images, weight, bias, padding=padding), 2).relu()


# Each shape of weights is compiled, so they are few: filters for one, three and four vectors.
@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (19, 3, 2, 5), (27, 4, 3, 2)])
@given(st.integers(1, 3), pairs(6, 11), pairs(0, 2), st.sets(st.integers(0, 2), min_size=1))
def test_it_equals_torch_even_in_how_it_breaks_ties(shape, count, sides, padding, wanted):
    source = seeded()
    shapes = (count, shape[1], *sides), shape, shape[:1]
    tensors = [torch.randint(-1, 2, s, generator=source).double() for s in shapes]
    leaves = [tensors[place].requires_grad_() for place in wanted]
    ours, theirs = pooled_convolution(*tensors, padding), plain(*tensors, padding)
    assert torch.equal(ours, theirs)
    errors = torch.randint(-1, 3, theirs.shape, generator=source).double()
    gradients = [torch.autograd.grad(result, leaves, errors) for result in (ours, theirs)]
    assert all(map(torch.equal, *gradients))


@pytest.mark.parametrize("corner", range(4))
def test_a_nan_anywhere_in_a_window_is_its_maximum(corner):
    images = torch.tensor([[[[1.0, 4.0], [3.0, 2.0]]]], dtype=torch.float64)
    images.view(-1)[corner] = math.nan
    one = images.new_ones(1, 1, 1, 1)
    assert pooled_convolution(images, one, one.view(1), (0, 0)).isnan().item()


@pytest.mark.parametrize(
    "images", [torch.zeros(1, 2, 6, 6), torch.zeros(1, 1, 3, 6), torch.zeros(1, 1, 6, 6).double()]
)
def test_images_that_do_not_fit_never_reach_the_unchecked_loops(images):
    with pytest.raises(RuntimeError, match="do not fit"):
        pooled_convolution(images, torch.zeros(4, 1, 3, 3), torch.zeros(4), (0, 0))


@pytest.mark.parametrize(
    ("layers", "fused"),
    [
        ([nn.Conv2d(1, 4, 3), nn.MaxPool2d(2), nn.ReLU()], True),
        ([nn.Conv2d(1, 4, 3), nn.ReLU(inplace=True), nn.MaxPool2d(2)], True),
        ([nn.Conv2d(1, 4, 3), nn.MaxPool2d(2)], False),
        ([nn.Conv2d(1, 4, 3), nn.MaxPool2d(2), nn.Flatten()], False),
        ([nn.Conv2d(1, 4, 3), nn.MaxPool2d(2, ceil_mode=True), nn.ReLU()], False),
        ([nn.Conv2d(1, 4, 3, stride=2), nn.MaxPool2d(2), nn.ReLU()], False),
        ([nn.Conv2d(1, 4, 3, bias=False), nn.MaxPool2d(2), nn.ReLU()], False),
        ([nn.Conv2d(1, 64, 3), nn.MaxPool2d(2), nn.ReLU()], False),
    ],
)
def test_only_what_the_loops_compute_is_fused(layers, fused):
    assert can_fuse(layers) == fused
