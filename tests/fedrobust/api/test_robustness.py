import pytest
import torch

import fedrobust
from tests.toys import DIGITS, SGD, experiment

TRAINED = {"clients.training": SGD, "evaluation.attacks": {"mine": {"name": "pgd", "epsilon": 0.1}}}


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    return fedrobust.run(DIGITS, tmp_path_factory.mktemp("target"), overrides=TRAINED)


def test_evaluating_afterwards_repeats_the_runs_own_figures(target):
    rows = fedrobust.evaluate(target.folder)
    assert {row["attack"]: row["accuracy"] for row in rows} == {
        "clean": target.accuracy,
        **target.robust_accuracy,
    }


def test_fgsm_equals_its_definition_white_box_and_by_transfer(target):
    other = fedrobust.run(DIGITS, overrides={**TRAINED, "model": "softmax"})
    test, model, figures = experiment().dataset.test, target.model(), []
    for source in (None, other):
        inputs = test.inputs.clone().requires_grad_()
        torch.nn.functional.cross_entropy(
            (source or target).model()(inputs), test.labels
        ).backward()
        perturbed = (test.inputs + 0.1 * inputs.grad.sign()).clamp(0, 1)
        right = (model(perturbed).argmax(1) == test.labels) & (
            model(inputs).argmax(1) == test.labels
        )
        figures.append(
            fedrobust.evaluate(target, "fgsm", epsilons=[0.1], source=source)[1]["accuracy"]
        )
        assert figures[-1] == pytest.approx(right.float().mean().item())
    assert figures[0] < figures[1] < target.accuracy


def test_a_source_must_have_the_targets_inputs(target, images):
    with pytest.raises(fedrobust.InputError, match="its data has shape"):
        fedrobust.evaluate(target, source=fedrobust.run(DIGITS, overrides=images))


def test_autoattack_is_at_least_as_strong_as_pgd(target):
    pytest.importorskip("pyautoattack")
    before = torch.get_rng_state()
    clean, pgd, auto = fedrobust.evaluate(
        target, ["pgd", "autoattack"], epsilons=[0.15], samples=20
    )
    assert auto["accuracy"] <= pgd["accuracy"] < clean["accuracy"]
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    "defence",
    [
        {"clients.training.adversarial": {"name": "fgsm", "epsilon": 0.1}},
        {"strategy.shared_examples": {"name": "bva", "epsilon": 0.1}, "data.public_size": 200},
    ],
)
def test_both_kinds_of_adversarial_training_help(defence):
    longer = {**TRAINED, "rounds": 20, "evaluation.every": 20}
    plain, hardened = (fedrobust.run(DIGITS, overrides=longer | d) for d in ({}, defence))
    assert hardened.robust_accuracy["mine"] > plain.robust_accuracy["mine"] + 0.05
