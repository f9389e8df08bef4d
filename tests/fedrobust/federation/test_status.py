"""A run's status says what happened, and its attack is one."""

import pytest
import torch

import fedrobust
from fedrobust.core.exchange import Task
from fedrobust.engines.local import LocalEngine
from fedrobust.federation.server import Server
from tests.toys import DIGITS, experiment


@pytest.mark.parametrize("rounds", [1, 3])
def test_a_run_of_skipped_rounds_is_not_completed(rounds):
    settings = {"attack": {"name": "nan", "count": 5}, "rounds": rounds}
    result = fedrobust.run(DIGITS, "a", overrides=settings)
    assert (result.status, "skipped" in result.summary["error"]) == ("diverged", True)


def test_each_cell_of_a_sweep_has_its_own_length():
    longer = {"when": {"seed": 1}, "set": {"rounds": 8}}
    result = fedrobust.run({**DIGITS, "sweep": {"seed": [0, 1], "adjust": [longer]}}, "s", jobs=1)
    assert list(result.table().status) == ["completed"] * 2
    fedrobust.run(DIGITS, result.runs[0].folder, overrides={"rounds": 7})
    assert list(result.table().status) == ["failed", "completed"]


def test_fed_bva_outlives_a_rule_that_trusts_nobody():
    class Nobody(fedrobust.Rule):
        def __call__(self, updates, context):
            return fedrobust.Aggregate(updates[0] * 0, updates.new_zeros(len(updates)))

    examples = {"name": "bva", "epsilon": 0.1}
    setting = experiment({"strategy.shared_examples": examples, "data.public_size": 8})
    server = Server(setting)
    server.strategy.defence = type(server.strategy.defence)(Nobody())
    server.play_round(LocalEngine(setting.clients))
    assert (server.shared.inputs - setting.public.inputs).abs().max() == pytest.approx(0.1)


@pytest.mark.parametrize(("count", "z"), [(4, 0.6745), (5, 0.2533), (10, 0.2533), (100, 0.0251)])
def test_one_alie_attacker_strays_from_the_mean(count, z):
    setting = experiment({"attack": "alie", "clients.count": count})
    task = Task(1, list(range(count)), setting.network.initial_weights, 0.1)
    true = LocalEngine(setting.clients).train(task)
    sent = setting.manifest.attack.tamper(
        true, [count - 1], parameter_count=len(task.weights), defence=None, seed=0, round=1
    )
    honest = true.updates[:-1]
    strayed = torch.dist(sent.updates[-1], honest.mean(0)) / honest.std(0).norm()
    assert strayed.item() == pytest.approx(z, rel=0.01)


@pytest.mark.parametrize("name", ["alie", "min-max", "min-sum"])
def test_an_attack_with_no_spread_to_hide_in_is_refused(name):
    with pytest.raises(fedrobust.InputError, match="would be no attack"):
        experiment({"attack": {"name": name, "count": 4}})


@pytest.mark.parametrize("key", ["clients.training.lr", "strategy.optimizer.lr"])
def test_a_rate_beyond_float32_is_refused(key):
    with pytest.raises(fedrobust.InputError, match="too large for a 32-bit float"):
        experiment({key: "1e39"})
