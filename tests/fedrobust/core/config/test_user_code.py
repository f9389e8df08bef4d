import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import fedrobust
from tests.fedrobust import own_components
from tests.toys import DIGITS, SGD, experiment, played


@pytest.fixture(autouse=True)
def _own_file():
    shutil.copy(own_components.__file__, "mine.py")


@pytest.mark.parametrize("model", ["mine.py:unstackable", f"{own_components.__name__}:unstackable"])
def test_any_module_trains_repeatably_and_loads_back_into_its_own_class(model):
    settings = {"model": model, "clients.training": {**SGD, "batch_size": 32}, "rounds": 4}
    first = fedrobust.run(DIGITS, "a", overrides=settings)
    torch.manual_seed(5)
    assert fedrobust.run("a/manifest.yaml", "b").metrics[-1]["loss"] == first.metrics[-1]["loss"]
    assert first.accuracy > 0.8
    module = own_components.Unstackable(10).eval()
    module.load_state_dict(load_file("a/model.safetensors"), strict=True)
    inputs = experiment().dataset.test.inputs
    torch.testing.assert_close(module(inputs), first.model()(inputs))


def test_batchnorm_survives_a_batch_of_one():
    setting = experiment({"model": "mine.py:unstackable", "clients.training.batch_size": 1})
    assert not torch.equal(played(setting).weights, setting.network.initial_weights)


def test_a_rule_and_an_attack_take_options_like_built_in_ones():
    settings = {"strategy.aggregator": {"name": "mine.py:Smallest", "keep": 4}, "rounds": 200}
    settings |= {"attack": {"name": "mine.py:Shift", "by": 3}, "evaluation.every": 200}
    trust = fedrobust.run(DIGITS, overrides=settings).summary["trust"]
    assert sum(trust) == pytest.approx(4)
    assert trust[-1] == min(trust)
    assert not any(":" in name for name in fedrobust.Rule.choices)
    with pytest.raises(fedrobust.InputError, match="did you mean 'keep'"):
        experiment({"strategy.aggregator": {"name": "mine.py:Smallest", "kep": 4}})


def test_a_plain_function_is_a_rule():
    own = played(experiment({"strategy.aggregator": "mine.py:average"}))
    torch.testing.assert_close(own.weights, played(experiment()).weights)


def test_edited_code_is_never_taken_for_the_finished_run():
    settings = {"strategy.aggregator": "mine.py:Smallest"}
    first = fedrobust.run(DIGITS, overrides=settings)
    Path("mine.py").write_text(Path("mine.py").read_text().replace("keep]] = 1", "keep]] = 2"))
    with pytest.raises(fedrobust.InputError, match="other code"):
        fedrobust.run(DIGITS, first.folder, overrides=settings)
    assert (
        fedrobust.run(DIGITS, overrides=settings).metrics[-1]["loss"] != first.metrics[-1]["loss"]
    )


def test_a_saved_model_that_no_longer_fits_its_code_is_refused():
    result = fedrobust.run(DIGITS, overrides={"model": "mine.py:unstackable"})
    Path("mine.py").write_text(Path("mine.py").read_text().replace("16", "17"))
    with pytest.raises(fedrobust.InputError, match=r"other code \(mine.py changed"):
        fedrobust.Result(result.folder).model()


def test_code_that_failed_at_once_can_be_mended_and_run_into_the_same_folder():
    Path("rule.py").write_text("def rule(updates): return updates.mean(1)")
    with pytest.raises(fedrobust.RunError, match="must return one vector"):
        fedrobust.run(DIGITS, "a", overrides={"strategy.aggregator": "rule.py:rule"})
    Path("rule.py").write_text("def rule(updates): return updates.mean(0)")
    result = fedrobust.run(DIGITS, "a", overrides={"strategy.aggregator": "rule.py:rule"})
    assert [row["round"] for row in result.metrics] == [0, 2, 4, 6]


@pytest.mark.parametrize(
    ("key", "name", "message"),
    [
        ("model", "gone.py:net", "FileNotFoundError"),
        ("model", "mine.py:missing", "defines no 'missing'"),
        ("model", "mine.py:wrong_width", "must give 10 logits"),
        ("model", "mine.py:average", "failed: TypeError"),
        ("attack", "mine.py:Smallest", "expected a subclass of"),
        ("strategy.aggregator", "mine.py:Shift", "expected a subclass of"),
        ("clients.subclass", "mine.py:average", "expected a subclass of"),
    ],
)
def test_unusable_code_is_named(key, name, message):
    with pytest.raises(fedrobust.InputError, match=f"{key}: .*{message}"):
        experiment({key: name})
