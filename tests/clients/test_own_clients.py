"""The user's local methods, clients, rules and attacks give one result, however they are run."""

import random
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import fedrobust
from fedrobust.engines.flower.engine import FlowerEngine
from fedrobust.engines.flower.grid import SimulatedNodes
from tests.fake_grid import FakeGrid
from tests.fedrobust.deployment import test_coordinator
from tests.fedrobust.deployment.parties import Rehearsal
from tests.fedrobust.engines.flower.test_grid import node
from tests.toys import DIGITS, SGD, assert_same_run, experiment, played

OWN = """
import random
import numpy as np, torch, fedrobust
from torch import nn

TILT = np.random.rand()

def noise():
    return 0.01 * (torch.rand(()).item() + np.random.rand() + random.random() + TILT)

class Adagrad(fedrobust.Training):
    def initial_state(self, weights):
        return {"squares": torch.full_like(weights, 0.1)}
    def updates(self, cohort):
        gradients = cohort.gradients(cohort.weights, cohort.draw(self.batch_size))
        cohort.state["squares"] += gradients.square()
        return cohort.lr * gradients / cohort.state["squares"].sqrt()

class Undeclared(fedrobust.Training):
    def updates(self, cohort):
        return cohort.weights

class Feedback(fedrobust.HonestClient):
    @classmethod
    def initial_state(cls, weights):
        return {"unsent": torch.zeros_like(weights), "rounds": torch.tensor(0)}
    def fit(self, parameters, config):
        (update,), size, metrics = super().fit(parameters, config)
        whole = self.state["unsent"] + torch.from_numpy(update)
        self.state["unsent"] = whole / 2
        self.state["rounds"] += 1
        return [(whole / 2).numpy()], size, metrics

class Counting(fedrobust.HonestClient):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.calls = 0
    def fit(self, parameters, config):
        self.calls += 1
        return super().fit(parameters, config)

class Shifting(fedrobust.HonestClient):
    def poison(self, samples, positions, weights):
        return fedrobust.Samples(samples.inputs, 9 - samples.labels)

class Noisy(fedrobust.HonestClient):
    def fit(self, parameters, config):
        (update,), size, metrics = super().fit(parameters, config)
        return [update + noise()], size, metrics

class Speckle(fedrobust.DataAttack):
    def poison(self, samples, victim):
        return fedrobust.Samples(samples.inputs + 20 * noise(), samples.labels)

class Jitter(fedrobust.UpdateAttack):
    def forge(self, scene):
        scene.send(scene.updates[0] + noise())

def rule(updates):
    return updates.mean(0) * (1 + 20 * noise())

def net(shape, classes):
    class Shaky(nn.Linear):
        def forward(self, x):
            return super().forward(x.flatten(1) * (1 + 9 * noise()) + start)
    start = noise()
    return nn.Sequential(Shaky(64, classes), nn.BatchNorm1d(classes))
"""
VARIANTS = [
    {"clients.training": {"name": "own.py:Adagrad", "lr": 0.1}, "model": "own.py:net"},
    {"clients.subclass": "own.py:Feedback", "attack": "static-flip"},
    {"clients.subclass": "own.py:Feedback", "clients.training.name": "own.py:Adagrad"},
    {"clients.subclass": "own.py:Noisy", "strategy.aggregator": "own.py:rule"},
    {"attack": "own.py:Speckle", "clients.training": SGD},
    {"attack": "own.py:Jitter", "model": "own.py:net"},
]


@pytest.fixture(autouse=True)
def _own_file():
    Path("own.py").write_text(OWN)


def on_nodes(setting):
    return played(setting, FlowerEngine(SimulatedNodes(FakeGrid([node] * 2), setting)))


@pytest.mark.usefixtures("inside_a_run")
@pytest.mark.parametrize("variant", VARIANTS)
def test_one_seed_gives_one_model_across_a_resume_on_nodes_and_at_sites(variant):
    settings = {**variant, "clients.count": 4, "clients.per_round": 3}
    whole = fedrobust.run(DIGITS, "whole", overrides=settings)
    fedrobust.run(DIGITS, "resumed", overrides=settings | {"rounds": 3})
    states = torch.manual_seed(5).get_state(), random.getstate(), np.random.get_state()[1]  # noqa: NPY002
    assert_same_run(fedrobust.run(DIGITS, "resumed", overrides=settings), whole)
    assert torch.equal(torch.get_rng_state(), states[0])
    assert (random.getstate(), *np.random.get_state()[1]) == (states[1], *states[2])  # noqa: NPY002
    assert whole.events == []
    torch.testing.assert_close(on_nodes(experiment(settings)).weights, whole.network()[1])
    test_coordinator.run(rehearsal := Rehearsal(settings))
    assert rehearsal.assert_in_process_weights().events == []


def test_a_local_method_equals_its_pytorch_optimizer():
    training = {"name": "own.py:Adagrad", "lr": 0.1, "batch_size": "full"}
    setting = experiment({"clients.training": training, "clients.count": 1})
    module, train = (
        setting.network.as_module(setting.network.initial_weights),
        setting.dataset.train,
    )
    optimizer = torch.optim.Adagrad(module.parameters(), 0.1, initial_accumulator_value=0.1, eps=0)
    for _ in range(6):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(module(train.inputs), train.labels).backward()
        optimizer.step()
    expected = torch.nn.utils.parameters_to_vector(module.parameters())
    torch.testing.assert_close(played(setting).weights, expected)


def test_the_checkpoint_has_each_clients_state():
    result = fedrobust.run(DIGITS, overrides=VARIANTS[1])
    rounds = load_file(result.folder / "checkpoint.safetensors")["clients/state/rounds"]
    assert rounds.tolist() == [6, 6, 6, 6, 0]


def test_an_update_of_the_wrong_shape_is_named():
    with pytest.raises(fedrobust.RunError, match=r"updates must be .* of shape \(5, 910\)"):
        played(experiment({"clients.training": "own.py:Undeclared"}))


@pytest.mark.usefixtures("inside_a_run")
def test_state_in_an_attribute_is_never_lost_in_silence():
    settings = {"clients.subclass": "own.py:Counting"}
    assert fedrobust.run(DIGITS, "a", overrides=settings).status == "completed"
    with pytest.raises(fedrobust.InputError, match=r"cannot be resumed.*attribute calls"):
        fedrobust.run(DIGITS, "a", overrides=settings | {"rounds": 9})
    with pytest.raises(fedrobust.RunError, match="attribute calls"):
        on_nodes(experiment(settings))


def test_overriding_poison_poisons():
    flipped = played(experiment({"attack": {"name": "static-flip", "count": 5}}))
    assert torch.equal(
        played(experiment({"clients.subclass": "own.py:Shifting"})).weights, flipped.weights
    )


def test_a_rule_that_draws_follows_the_seed_of_aggregate():
    first, again, other = (
        fedrobust.aggregate([[1.0]], "own.py:rule", seed=own) for own in (0, 0, 1)
    )
    assert first == again != other
