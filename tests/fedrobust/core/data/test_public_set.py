import numpy as np
import pytest

from fedrobust.core.runtime.errors import InputError
from tests.toys import experiment


def test_the_public_set_leaves_the_clients_without_changing_the_split():
    whole, reduced = experiment(), experiment({"data.public_size": 64})
    assert len(reduced.public) == sum(map(len, whole.split)) - sum(map(len, reduced.split)) == 64
    taken = np.setdiff1d(np.concatenate(whole.split), np.concatenate(reduced.split))
    assert sorted(whole.dataset.train[taken].labels.tolist()) == sorted(
        reduced.public.labels.tolist()
    )
    assert all(np.isin(b, a).all() for a, b in zip(whole.split, reduced.split, strict=True))


def test_a_number_of_each_class():
    assert experiment({"data.public_per_class": 3}).public.labels.bincount().tolist() == [3] * 10


def test_no_client_is_emptied():
    total = len(experiment().dataset.train)
    assert [len(own) for own in experiment({"data.public_size": total - 5}).split] == [1] * 5
    with pytest.raises(InputError, match=r"data\.public_size.*can spare only"):
        experiment({"data.public_size": total - 4})
