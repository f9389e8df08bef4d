from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedrobust.core.data.partitions import Dirichlet, Iid, OneClass, Shards
from fedrobust.core.runtime.errors import InputError

MNIST_LABELS = np.repeat(range(10), [5923, 6742, 5958, 6131, 5842, 5421, 5918, 6265, 5851, 5949])
TABLE_3 = Path(__file__).parents[3] / "data" / "label_poisoning_table3_splits.csv"
LABELS = np.arange(120) % 4

every_partition = pytest.mark.parametrize(
    "partition",
    [Iid(), OneClass(), Shards(), Dirichlet(), Dirichlet(beta=0.5, min_size=2, balanced=True)],
    ids=repr,
)


def class_counts(parts, labels):
    return [np.bincount(labels[part], minlength=labels.max() + 1).tolist() for part in parts]


def as_lists(parts):
    return [part.tolist() for part in parts]


@every_partition
@given(
    sizes=st.lists(st.integers(20, 60), min_size=2, max_size=5),
    clients=st.integers(5, 8),
    seed=st.integers(0, 2**32 - 1),
)
def test_a_split_is_disjoint_complete_and_leaves_nobody_empty(partition, sizes, clients, seed):
    labels = np.random.default_rng(seed).permutation(np.repeat(range(len(sizes)), sizes))
    parts = partition.split(labels, len(sizes), clients, seed)
    assert len(parts) == clients
    assert all(len(part) for part in parts)
    assert sorted(np.concatenate(parts)) == list(range(len(labels)))


@every_partition
def test_the_seed_decides_the_split(partition):
    first, again, other = (as_lists(partition.split(LABELS, 4, 6, seed)) for seed in (1, 1, 2))
    assert first == again != other


@every_partition
def test_a_seed_of_its_own_overrides_the_runs(partition):
    fixed = partition.model_copy(update={"seed": 0})
    assert as_lists(fixed.split(LABELS, 4, 6, 9)) == as_lists(partition.split(LABELS, 4, 6, 0))


def test_iid_cuts_evenly():
    assert [len(part) for part in Iid().split(LABELS, 4, 7, 0)] == [18] + [17] * 6


def test_one_class_shares_a_class_evenly_among_its_clients():
    counts = class_counts(OneClass().split(LABELS, 4, 5, 0), LABELS)
    assert counts == [[15, 0, 0, 0], [0, 30, 0, 0], [0, 0, 30, 0], [0, 0, 0, 30], [15, 0, 0, 0]]


def test_two_shards_hold_two_classes_at_most():
    counts = np.array(class_counts(Shards().split(LABELS, 4, 6, 0), LABELS))
    assert counts.sum(1).tolist() == [20] * 6
    assert (counts > 0).sum(1).max() == 2


@pytest.mark.parametrize("row", range(0, 60, 10))
def test_dirichlet_gives_the_splits_of_peng_et_al(row):
    published = np.loadtxt(TABLE_3, delimiter=",", skiprows=1)[row : row + 10]
    partition = Dirichlet(beta=published[0, 0], min_size=4000, balanced=True)
    parts = partition.split(MNIST_LABELS, 10, 10, seed=1)
    assert class_counts(parts, MNIST_LABELS) == published[:, 2:].tolist()


def test_a_minimum_size_out_of_reach_ends_with_what_to_change():
    with pytest.raises(InputError, match=r"beta 0.01 .* 100 clients .* raise beta, or lower min_s"):
        Dirichlet(beta=0.01).split(MNIST_LABELS, 10, 100, 0)


def test_a_minimum_size_within_reach_holds():
    parts = Dirichlet(beta=0.1, min_size=10).split(MNIST_LABELS, 10, 100, 0)
    assert min(map(len, parts)) >= 10


def test_a_beta_whose_draws_underflow_still_splits():
    parts = Dirichlet(beta=1e-3).split(LABELS, 4, 2, 0)
    assert sorted(np.concatenate(parts)) == list(range(120))


@pytest.mark.parametrize(
    ("partition", "classes", "clients", "cause"),
    [
        (Iid(), 4, 121, "120 samples cannot fill 121 clients"),
        (Shards(), 4, 61, "120 samples cannot fill 122 shards"),
        (OneClass(), 4, 3, "a client for each of the 4 classes, but clients.count is 3"),
        (OneClass(), 5, 5, "class 4 has 0 training samples for its 1 clients"),
        (Dirichlet(min_size=31), 4, 4, "cannot give 4 clients 31 each"),
    ],
)
def test_an_impossible_split_names_its_cause(partition, classes, clients, cause):
    with pytest.raises(InputError, match=cause):
        partition.split(LABELS, classes, clients, 0)
