import numpy as np
import pytest
import torch

from strategies.rules.compiled_network import TILE, order_in_place
from strategies.rules.networks import exchanges, network
from strategies.rules.order_statistics import mean_around_median, middle_mean
from tests.strategies.rules import plain
from tests.strategies.rules.cases import draw


def through(order, rows):
    return order(rows, np.full((len(rows) + 1, rows.shape[1]), -1, rows.dtype))


@pytest.mark.parametrize("count", range(2, 15))
def test_a_network_is_right_on_all_zeros_and_ones_and_so_on_anything(count):
    rows = np.arange(2**count) >> np.arange(count)[:, None] & 1
    ordered = np.sort(rows, 0)
    rows.flags.writeable = False
    np.testing.assert_array_equal(through(network(count, None), rows), ordered)
    for trim in range(1, (count + 1) // 2):
        middle = through(network(count, trim), rows)
        np.testing.assert_array_equal(np.sort(middle, 0), ordered[trim:-trim])


@pytest.mark.parametrize("count", range(1, 15))
def test_so_is_a_compiled_one(count):
    rows = np.float32(np.arange(max(TILE, 2**count)) >> np.arange(count)[:, None] & 1)
    for trim in (None, *range(1, (count + 1) // 2)):
        block, middle = rows.copy(), slice(trim, count - (trim or 0))
        order_in_place(block, exchanges(count, trim))
        kept = np.sort(block[middle], 0) if trim else block
        np.testing.assert_array_equal(kept, np.sort(rows, 0)[middle])


@pytest.fixture(params=["network", "sort", "threads", "compiled"])
def _any_method(request, monkeypatch):
    monkeypatch.setattr("fedrobust.core.numerics.blocks.VALUES_PER_BLOCK", 1)
    monkeypatch.setattr(
        "strategies.rules.order_statistics._suits_a_network", lambda *_: request.param == "network"
    )
    if request.param == "compiled":
        monkeypatch.setattr("strategies.rules.order_statistics.MIN_VALUES_TO_COMPILE", 0)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3 if request.param == "threads" else 1)


@pytest.mark.usefixtures("_any_method")
@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(("count", "f"), [(4, 1), (10, 1), (11, 5), (20, 4), (37, 9), (100, 1)])
def test_huge_values_never_reach_the_result(count, f):
    updates = draw(count, count, 600, torch.float32)
    updates[:f] = updates[:f].sign() * 3.4e38
    before, exact = updates.clone(), updates.double().numpy()
    np.testing.assert_allclose(middle_mean(updates, f), plain.trimmed_mean(exact, f), atol=2e-6)
    nearest = mean_around_median(updates, range(count), count - f)
    np.testing.assert_allclose(nearest, plain.meamed(exact, f), atol=2e-6)
    assert torch.equal(updates, before)


@pytest.mark.usefixtures("_any_method")
def test_only_the_given_rows_count_and_a_tie_keeps_the_lesser_value():
    updates = torch.tensor([5.0, 4, 1, 3, 3.5])[:, None].repeat(1, 300)
    assert mean_around_median(updates, [0, 2, 3], 2).tolist() == [2] * 300


def test_an_empty_buffer_has_an_empty_middle():
    assert middle_mean(torch.empty(5, 0), 2).shape == (0,)
