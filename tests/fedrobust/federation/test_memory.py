from pathlib import Path

import pytest
import torch

import fedrobust
from fedrobust.core.runtime import capacity
from fedrobust.federation import memory
from fedrobust.sweeps import processes
from tests.toys import DIGITS, experiment

ROW = 4 * (64 * 12 + 12 + 12 * 10 + 10)


def test_the_estimate_counts_rows_and_samples():
    sampled = {"clients.per_round": 2, "strategy.pre_aggregators": {"name": "clip"}}
    needs = memory.memory_needs(experiment(sampled))
    assert list(needs.values()) == [3 * 5 * ROW, 2 * 2 * ROW, 2 * 4 * 64 * 4]
    wide = memory.memory_needs(experiment({"clients.training.batch_size": 100}))
    # The loss keeps its softmax, and a label of two words.
    inputs, kept_for_backward = 64 * 4, (64 + 12 + 10 + 2) * 4
    assert list(wide.values())[-1] == 5 * 100 * (inputs + kept_for_backward)


@pytest.mark.parametrize("model", ["small-cnn", "cifar-cnn"])
def test_a_convolutional_model_keeps_more_than_its_inputs(images, model):
    setting = experiment({**images, "model": model, "clients.training.batch_size": 64})
    assert list(memory.memory_needs(setting).values())[-1] > 64 * (5 + 2) * 16 * 16 * 4


@pytest.mark.parametrize(
    ("overrides", "advice"),
    [
        ({"clients.count": 1000}, "lower clients.count"),
        ({"clients.count": 1000, "clients.training": "sgd"}, "lower clients.per_round"),
        ({"clients.training.batch_size": 10**9}, "lower clients.training.batch_size"),
        ({"sweep": {"clients.count": [5, 1000, 6]}}, "lower clients.count"),
    ],
)
def test_a_run_that_cannot_fit_is_refused_with_what_to_change(monkeypatch, overrides, advice):
    monkeypatch.setattr(memory, "free_bytes", lambda device: 5_000_000)
    with pytest.raises(fedrobust.InputError, match=f"needs about .*B .* 5 MB is free.*{advice}"):
        fedrobust.run(DIGITS, "a", overrides=overrides)
    assert not Path("a").exists()


def test_a_model_that_cannot_fit_is_never_built():
    with pytest.raises(fedrobust.InputError, match=r"model: needs 80,00.* GB"):
        experiment({"model.hidden": [10**6, 10**7]})


def test_a_batch_jobs_limit_counts(monkeypatch):
    Path("groups/job/step").mkdir(parents=True)
    Path("groups/job/memory.max").write_text("1000\n")
    Path("groups/job/step/memory.max").write_text("max\n")
    Path("own").write_text("3:cpu:/\n0::/job/step\n")
    monkeypatch.setattr(capacity, "CGROUPS", Path("groups"))
    monkeypatch.setattr(capacity, "OWN_CGROUPS", Path("own"))
    assert capacity.free_bytes(torch.device("cpu")) == 0
    assert processes.worker_devices("cpu", None) == ["cpu"]
