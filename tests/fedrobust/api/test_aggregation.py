import math

import numpy as np
import pytest
import torch

from fedrobust import aggregate
from fedrobust.core.runtime.errors import InputError
from strategies.rules import TrimmedMean

ROWS = [[1, 10], [2, 20], [3, 30], [4, 40], [90, -90]]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_a_tensor_gives_a_tensor_of_its_type(dtype):
    vector = aggregate(torch.tensor(ROWS, dtype=dtype, requires_grad=True), "trimmed-mean", f=1)
    torch.testing.assert_close(vector, torch.tensor([3, 20], dtype=dtype))


@pytest.mark.parametrize(
    ("updates", "dtype"),
    [
        (np.array(ROWS, np.float32), np.float32),
        (np.array(ROWS), np.float64),
        (np.array(ROWS, float)[::-1], np.float64),
        (np.asfortranarray(ROWS, float), np.float64),
        (np.broadcast_to(np.array(ROWS, float), (5, 2)), np.float64),
        (np.array(ROWS, ">f4"), np.float32),
        (ROWS, np.float64),
        ([np.array(row, np.float32) for row in ROWS], np.float32),
    ],
)
def test_arrays_and_lists_give_an_array(updates, dtype):
    vector = aggregate(updates, "trimmed-mean", f=1)
    assert vector.dtype == dtype
    np.testing.assert_allclose(vector, [3, 20], rtol=1e-6)


def test_a_list_of_tensors_gives_a_tensor():
    assert aggregate([torch.ones(2), torch.zeros(2)]).tolist() == [0.5, 0.5]


@pytest.mark.parametrize(
    ("rule", "options"),
    [
        ("Trimmed_Mean", {"f": 1}),
        ({"name": "trimmed-mean", "f": 1}, {}),
        (TrimmedMean(f=1), {}),
        (TrimmedMean(f=0), {"f": 1}),
    ],
)
def test_a_rule_is_a_name_a_mapping_or_an_object(rule, options):
    np.testing.assert_allclose(aggregate(ROWS, rule, **options), [3, 20])


@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_non_finite_row_is_left_out_and_lowers_f(bad):
    assert aggregate([[1], [2], [3], [10], [bad]], "trimmed-mean", f=1) == 4


def test_the_median_ignores_a_nan():
    assert aggregate([[1], [2], [3], [4], [math.nan]], "median") == 2.5


def test_a_claimed_size_means_nothing_to_multi_krum():
    updates = [[0], [1], [2], [3], [100]]
    assert aggregate(updates, "multi-krum", f=1, m=4, sizes=[1, 1, 1, 1e9, 1]) == 1.5


@pytest.mark.parametrize("kind", [list, np.array, torch.tensor])
def test_sizes_follow_their_rows_and_are_capped(kind):
    vector = aggregate([[math.nan], [0], [5], [10]], "fedavg", sizes=kind([7, 2, 2, 10**9]))
    assert vector.item() == pytest.approx(7)


def test_the_public_update_reaches_fltrust():
    vector = aggregate(torch.tensor([[5.0, 0], [-1, 0]]), "fltrust", public_update=[2, 0])
    assert vector.tolist() == [2, 0]


def test_the_seed_fixes_the_draws():
    first, again, other = (aggregate(ROWS, "flame", seed=seed).tolist() for seed in (1, 1, 2))
    assert first == again != other


def test_no_call_remembers_another():
    assert [aggregate([[5.0]], "centered-clipping", tau=1).item() for _ in range(2)] == [1, 1]


def test_shapes_reach_a_rule_that_looks_at_layers():
    updates = [[1, 0, 0, 1, 5], [0, 1, 1, 0, 7], [1, 1, 1, 1, 9], [-9, -9, -9, -9, 100]]
    assert aggregate(updates, "lfighter", shapes=[(2, 2), (1,)])[-1] == pytest.approx(7)


@pytest.mark.parametrize(
    ("updates", "arguments", "cause"),
    [
        ([], {}, "n x d"),
        ([1, 2], {}, "n x d"),
        ([[1j]], {}, "real numbers"),
        ([[1, 2], [3]], {}, "one length"),
        ([["a"]], {}, "rows of numbers"),
        ([torch.ones(2), torch.ones(3)], {}, "differ in shape"),
        ([torch.ones(2), [1, 2]], {}, "all be tensors"),
        ([[math.nan]], {}, "has 0"),
        (ROWS, {"rule": "trimed-mean"}, "did you mean 'trimmed-mean'"),
        (ROWS, {"rule": "trimmed-mean"}, "needs f"),
        (ROWS, {"rule": "trimmed-mean", "f": 3}, "needs 7 or more"),
        (ROWS, {"rule": "centered-clipping", "tua": 1}, "did you mean 'tau'"),
        (ROWS, {"sizes": [1, 2]}, "5 sample counts"),
        (ROWS, {"sizes": 5}, "5 sample counts"),
        (ROWS, {"seed": -1}, "seed"),
        (ROWS, {"rule": "fltrust"}, "needs public_update"),
        (ROWS, {"public_update": [1]}, "2 finite real numbers"),
        (ROWS, {"public_update": [1, math.nan]}, "2 finite real numbers"),
        ([[math.nan], [1], [2]], {"rule": "monna", "f": 1}, "trusted client"),
        (ROWS, {"rule": "lfighter"}, "shapes"),
        (ROWS, {"rule": "lfighter", "shapes": [(2, 2)]}, "hold 4 values"),
        (ROWS, {"rule": "lfighter", "shapes": [2, 1]}, "a list of shapes"),
    ],
)
def test_bad_input_names_its_cause(updates, arguments, cause):
    with pytest.raises(InputError, match=cause):
        aggregate(updates, **arguments)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("rule", ["mean", "fedavg", "centered-clipping"])
@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("claimed", [0, 5])
def test_a_weighted_sum_leaves_out_a_non_finite_row_whatever_its_weight(rule, bad, claimed):
    vector = aggregate([*ROWS, [1, bad]], rule, sizes=[1, 2, 3, 4, 5, claimed])
    np.testing.assert_array_equal(vector, aggregate(ROWS, rule, sizes=[1, 2, 3, 4, 5]))


def test_a_remembered_rule_does_not_excuse_a_bad_option():
    aggregate(ROWS, "trimmed-mean", f=1)
    for options in ({"f": True}, {"f": 1.5}, {"f": [1]}):
        with pytest.raises(InputError, match="f: "):
            aggregate(ROWS, "trimmed-mean", **options)
