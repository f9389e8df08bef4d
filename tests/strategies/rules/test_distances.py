import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fedrobust.core.numerics.distances import squared_distances
from strategies.rules.distances import distance_array
from tests.strategies.rules.cases import DTYPES, column, draw


@pytest.fixture(autouse=True, params=[0, 16], ids=["gram", "direct"], scope="module")
def either_method(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fedrobust.core.numerics.distances.MAX_ROWS_COMPARED_DIRECTLY", request.param)
        yield


def assert_right(updates):
    rows, before = updates.double(), updates.clone()
    squares = torch.from_numpy(squared_distances(updates))
    torch.testing.assert_close(squares, ((rows[:, None] - rows) ** 2).sum(2), rtol=1e-4, atol=0)
    assert torch.equal(squares, squares.T)
    assert torch.equal(updates, before)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(("count", "size"), [(1, 3), (2, 1), (9, 24), (40, 1), (12, 50_000)])
def test_random_rows(count, size, dtype):
    assert_right(draw(0, count, size, dtype))


def test_near_rows_far_from_zero():
    assert_right(column(10000, 10000.5, 10001.5, 10003, 10010))


@given(seed=st.integers(0, 2**32 - 1))
def test_tight_groups_and_copies_at_any_distance_from_each_other(seed):
    source = np.random.default_rng(seed)
    centres = source.uniform(-1, 1, (4, 300)) * source.choice([0, 1, 1e4, 1e19, 3e38], (4, 1))
    spread = source.choice([0, 1e-3, 1], (12, 1))
    rows = centres[source.integers(4, size=12)] + spread * source.normal(size=(12, 300))
    assert_right(torch.tensor(rows).float())


def test_a_central_looking_row_with_one_huge_value():
    updates = draw(0, 7, 1000, torch.float32)
    updates[0] = updates.median(0).values
    updates[0, 1] = 3e38
    assert_right(updates)


def test_float64_outliers_stay_finite_and_far():
    squares = squared_distances(column(1.7e308, 1, 3, -1e200, 4, dtype=torch.float64))
    assert np.isfinite(squares).all()
    assert squares[1, [2, 4]].tolist() == [4, 9]
    assert squares[1, [0, 3]].min() > 1e250


@pytest.mark.filterwarnings("error::RuntimeWarning")
@given(seed=st.integers(0, 2**32 - 1))
def test_distances_from_a_centre_that_is_near_far_or_huge(seed):
    source = np.random.default_rng(seed)
    centre = source.uniform(-1, 1, 300) * source.choice([0, 1, 1e4, 1e18, 3e38])
    spread = source.choice([0, 1e-3, 0.1, 1, 1e19], (8, 1))
    rows = source.choice([1, 1, -1], (8, 1)) * centre + spread * source.normal(size=(8, 300))
    rows, centre = torch.tensor(rows).float(), torch.tensor(centre).float()
    expected = (rows.double() - centre.double()).norm(dim=1)
    torch.testing.assert_close(
        torch.from_numpy(distance_array(rows, centre)), expected, rtol=2e-5, atol=0
    )


@pytest.mark.parametrize("rows", [[0, 2, 3, 7], [4, 5, 6], [5]])
def test_chosen_rows_over_blocks_and_threads(rows, monkeypatch):
    monkeypatch.setattr("fedrobust.core.numerics.blocks.VALUES_PER_BLOCK", 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    updates = draw(0, 8, 1000, torch.float32)
    updates[1] = 3e38
    chosen = updates[rows].double()
    expected = (chosen[:, None] - chosen).square().sum(2)
    np.testing.assert_allclose(squared_distances(updates, rows), expected, rtol=1e-5)
