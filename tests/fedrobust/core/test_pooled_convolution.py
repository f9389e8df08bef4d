import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import conv2d, max_pool2d

from fedrobust.core.pooled_convolution import pooled_convolution
from tests.toys import seeded


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@given(pairs(1, 3), st.integers(1, 4), pairs(6, 11), pairs(1, 5), pairs(0, 2))
def test_it_equals_torch_even_in_how_it_breaks_ties(counts, filters, sides, kernel, padding):
    source = seeded()
    shapes = (*counts, *sides), (filters, counts[1], *kernel), (filters,)
    given = [torch.randint(-1, 2, s, generator=source).double().requires_grad_() for s in shapes]
    ours = pooled_convolution(*given, padding)
    theirs = max_pool2d(conv2d(*given, padding=padding), 2)
    assert torch.equal(ours, theirs)
    errors = torch.randn(theirs.shape, generator=source, dtype=torch.float64)
    torch.testing.assert_close(*(torch.autograd.grad(out, given, errors) for out in (ours, theirs)))
