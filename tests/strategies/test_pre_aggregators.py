import math

import pytest
import torch

from fedrobust.core.runtime.seeds import stream
from strategies.pre_aggregators import PreAggregator

every_step = pytest.mark.parametrize("name", PreAggregator.choices)


def mix(settings, updates, f=1, seed=0):
    step = PreAggregator.parse(settings, "pre_aggregators")
    return step(torch.as_tensor(updates).reshape(len(updates), -1), f, stream(seed, "mixing"))


def values(settings, updates, **arguments):
    return mix(settings, updates, **arguments).updates.flatten().tolist()


def random_updates(count, seed=0):
    source = stream(seed, "updates")
    return torch.from_numpy(source.normal(size=(count, 7)) * source.uniform(0.1, 3, (count, 1)))


def plain_clip(updates, bound):
    return torch.stack([row * min(1, bound / row.norm()) for row in updates])


def test_clip_scales_only_what_is_too_long():
    updates = [[3.0, 4.0], [0.6, 0.8], [0.0, 0.0], [-3e30, 4e30]]
    expected = [1.5, 2, 0.6, 0.8, 0, 0, -1.5, 2]
    assert values({"name": "clip", "bound": 2.5}, updates) == pytest.approx(expected)


def test_arc_clips_to_the_norm_that_follows_the_k_largest():
    updates = [1.0, -50.0, 2.0, 4.0, 3.0]
    assert values("arc", updates, f=0) == updates
    assert values("arc", updates, f=1) == pytest.approx([1, -4, 2, 4, 3])
    assert values("arc", updates, f=2) == pytest.approx([1, -3, 2, 3, 3])
    assert values("arc", [0.0, 0.0, 9.0]) == [0, 0, 0]


def test_nnm_leaves_out_the_farthest():
    assert values("nnm", [0.0, 1.0, 5.0, 96.0]) == pytest.approx([2, 2, 2, 34])
    assert values("nnm", [0.0, 1.0, 2.0]) == [0.5, 0.5, 1.5]


def test_nnm_counts_each_update_among_its_own_neighbours():
    assert mix("nnm", [1.0] * 5, f=2).mixing.diagonal().tolist() == pytest.approx([1 / 3] * 5)


@pytest.mark.parametrize(("count", "f"), [(1, 0), (5, 2), (10, 3), (25, 4)])
def test_arc_and_nnm_equal_their_plain_definitions(count, f):
    updates = random_updates(count, seed=count)
    norms = sorted((row.norm() for row in updates), reverse=True)
    bound = norms[math.floor(2 * f * (count - f) / count)]
    torch.testing.assert_close(mix("arc", updates, f).updates, plain_clip(updates, bound))
    means = [sum(sorted(updates, key=row.dist)[: count - f]) / (count - f) for row in updates]
    torch.testing.assert_close(mix("nnm", updates, f).updates, torch.stack(means))


@pytest.mark.parametrize(
    ("s", "sizes"), [(1, [1] * 7), (2, [2, 2, 2, 1]), (3, [3, 3, 1]), (9, [7])]
)
def test_each_update_falls_into_one_bucket(s, sizes):
    updates = random_updates(7)
    means, mixing = mix({"name": "bucketing", "s": s}, updates)
    members = mixing > 0
    assert members.sum(0).tolist() == [1] * 7
    assert members.sum(1).tolist() == sizes
    torch.testing.assert_close(means, torch.stack([updates[own].mean(0) for own in members]))


@every_step
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_mixing_gives_the_result_and_the_input_is_unchanged(name, dtype):
    updates = random_updates(9).to(dtype)
    result, mixing = mix(name, updates, f=2)
    torch.testing.assert_close(result, mixing @ updates)
    assert torch.equal(updates, random_updates(9).to(dtype))


@pytest.mark.parametrize("name", ["clip", "arc", "nnm"])
def test_the_order_of_updates_does_not_matter(name):
    updates, order = random_updates(9), stream(0, "order").permutation(9)
    torch.testing.assert_close(mix(name, updates[order]).updates, mix(name, updates).updates[order])


@every_step
def test_huge_updates_stay_finite_and_spoil_at_most_f_rows(name):
    updates = random_updates(9).float()
    longest = updates.norm(dim=1).max()
    updates[[1, 4]] = 3e38
    result = mix(name, updates, f=2).updates
    assert result.isfinite().all()
    assert (result.double().norm(dim=1) > longest * 1.001).sum() <= 2


@every_step
def test_blocks_threads_and_huge_pages_change_nothing(name, monkeypatch):
    updates = random_updates(9)[[0, 1, 0, 2, 3, 1, 4, 5, 0, 6]].repeat(1, 100)
    expected = mix(name, updates, f=3).updates
    monkeypatch.setattr("fedrobust.core.numerics.blocks.VALUES_PER_BLOCK", 1)
    monkeypatch.setattr("fedrobust.core.numerics.blocks.MIN_VALUES_FOR_HUGE_PAGES", 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    torch.testing.assert_close(mix(name, updates, f=3).updates, expected)
