import numpy as np
import pytest
import torch

from strategies.rules import Context
from tests.strategies.rules import plain
from tests.strategies.rules.cases import DTYPES, NAMES, WITHOUT_A_MODEL, column, draw, make, run

RULES = [
    *((name, {}) for name in WITHOUT_A_MODEL if name not in ("lfighter", "geometric-median")),
    ("geometric-median", {"tolerance": 1e-12}),
    ("geometric-median", {"tolerance": 1e-12, "smoothing": 5}),
    ("multi-krum", {"m": 3}),
    ("monna", {"trusted": 3}),
    ("dnc", {"c": 1.5, "coordinates": 8, "repeats": 3}),
    ("signguard", {"lower": 0.8, "upper": 1.2, "share": 0.7}),
    ("foolsgold", {"confidence": 0.4}),
    ("flame", {"noise": 0}),
    ("centered-clipping", {"tau": 6.0, "steps": 3}),
]


def assert_equals_definition(name, updates, f, **options):
    expected = getattr(plain, name.replace("-", "_"))(updates.double().numpy(), f, **options)
    vector = run(make(name, f, **options), updates).vector
    tolerance = 1e-4 if updates.dtype == torch.float32 else 1e-9
    np.testing.assert_allclose(vector, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(("name", "options"), RULES, ids=str)
def test_a_rule_equals_its_definition(name, options, dtype):
    for seed, (count, f) in enumerate([(4, 0), (7, 1), (8, 1), (11, 2), (12, 2)] * 2):
        assert_equals_definition(name, draw(seed, count, dtype=dtype), f, **options)


@pytest.mark.parametrize(
    "name",
    ["trimmed-mean", "faba", "median", "meamed", "krum", "multi-krum", "bulyan", "monna", "flame"],
)
def test_many_updates_over_several_blocks(name, monkeypatch):
    monkeypatch.setattr("fedrobust.core.numerics.blocks.MIN_VALUES_FOR_HUGE_PAGES", 1)
    monkeypatch.setattr("fedrobust.core.numerics.blocks.VALUES_PER_BLOCK", 1)
    for count, f in [(11, 2), (19, 4), (24, 5), (41, 9)]:
        assert_equals_definition(name, draw(count, count, 600), f)


@pytest.mark.parametrize(
    ("name", "values", "options", "expected"),
    [
        ("trimmed-mean", (1, 2, 3, 4, 1e10), {}, 3),
        ("krum", (0, 1, 3, 7, 100), {}, 1),
        ("krum", (10000, 10000.5, 10001.5, 10003, 10010), {}, 10000.5),
        ("bulyan", (2, 8, 25, 28, 42, 49, 54), {}, 26),
        ("multi-krum", (0, 1, 2, 3, 100), {"m": 4}, 1.5),
        ("median", (1, 2, 3, 4), {}, 2.5),
        ("meamed", (-3e38, 1, 2, 3, 6), {}, 3),
        ("mda", (0, 3, 4, 5, 6), {}, 4.5),
        ("smea", (0, 3, 4, 5, 6), {}, 4.5),
        ("caf", (1, 1, 1, 1, 3e38), {}, 1),
        ("geometric-median", (0, 1, 2, 10, 11), {}, 2),
        ("faba", (0, 1, 2, 3, 100), {}, 1.5),
        ("centered-clipping", (1, 2, 3, 100), {"tau": 2}, 1.75),
    ],
)
def test_right_answers(name, values, options, expected):
    vector = run(make(name, 1, **options), column(*values)).vector
    assert vector.item() == pytest.approx(expected, rel=2e-7, abs=2e-6)


def test_centered_clipping_starts_from_the_last_round():
    rule, history, centre = make("centered-clipping", tau=2), {}, 0
    for seed in range(4):
        updates = draw(seed, 6)
        vector, _, history = run(rule, updates, history=history)
        centre = plain.centered_clipping(updates.numpy(), 0, tau=2, centre=centre)
        np.testing.assert_allclose(vector, centre)


@pytest.mark.parametrize(
    ("name", "least"),
    [
        *((name, 1) for name in ("mean", "fedavg", "median", "geometric-median", "flame")),
        *((name, 5) for name in ("trimmed-mean", "faba", "meamed", "mda", "smea", "caf", "dnc")),
        ("krum", 7),
        ("multi-krum", 7),
        ("bulyan", 11),
    ],
)
def test_the_least_number_of_updates_for_f_2(name, least):
    assert make(name, 2).shortfall(least) is None
    assert f"needs {least} or more" in make(name, 2).shortfall(least - 1)


def test_each_malformed_reply_lowers_f_down_to_zero():
    rule = make("trimmed-mean", 2)
    assert [rule.after_screening(malformed).f for malformed in range(4)] == [2, 1, 0, 0]


def test_buffers_are_guarded_unless_the_rule_is_a_mean():
    assert make("faba", 1).combine_buffers(column(0, 4, 1e30), Context()).item() == 4
    assert make("mean").combine_buffers(column(0, 8, 1, 3), Context()).item() == 3


@pytest.mark.parametrize("name", NAMES)
def test_the_code_for_other_devices_gives_the_same_result(name, monkeypatch):
    rule, updates = make(name, 2), draw(0, 11, dtype=torch.float32)
    updates[3] *= 1e25
    expected = run(rule, updates).vector
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    torch.testing.assert_close(run(rule, updates).vector, expected)
