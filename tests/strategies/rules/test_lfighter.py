import numpy as np
import pytest
import torch
from sklearn.cluster import KMeans

from fedrobust.core.runtime.errors import InputError
from strategies.rules import Context
from strategies.rules.two_means import MAX_POINTS_SOLVED_EXACTLY, two_means
from tests.strategies.rules import plain
from tests.strategies.rules.cases import CLASSES, FEATURES, SIZE, draw, make, run


def inertia(points, split):
    return sum(((points[part] - points[part].mean(0)) ** 2).sum() for part in (split, ~split))


@pytest.mark.parametrize("count", [5, 10, 12, 13, 30, 100])
def test_lfighter_equals_its_definition(count):
    for seed in range(3):
        updates = draw(seed, count)
        updates[-(count // 3) :] += 2 * draw(seed + 100, 1)
        expected = plain.lfighter(updates.numpy(), CLASSES, FEATURES)
        np.testing.assert_allclose(run(make("lfighter"), updates).vector, expected)


@pytest.mark.parametrize("count", [2, 7, 12, 13, 40])
def test_two_means_matches_many_starts_on_points_without_clusters(count):
    slack = 1e-9 if count <= MAX_POINTS_SOLVED_EXACTLY else 0.03
    for seed in range(4):
        points = draw(seed, count, 6).numpy()
        best = KMeans(2, n_init=100, random_state=0).fit(points).inertia_
        assert inertia(points, two_means(points)) <= best * (1 + slack) + 1e-12


def test_a_tie_keeps_the_cluster_with_the_shorter_rows():
    updates = torch.tensor([9.0, 1, 9, 1])[:, None].expand(-1, SIZE).contiguous()
    assert run(make("lfighter"), updates).weights.tolist() == [0, 0.5, 0, 0.5]


def test_lfighter_says_that_it_needs_the_layers():
    with pytest.raises(InputError, match="dense layer"):
        make("lfighter")(draw(0, 5), Context())
