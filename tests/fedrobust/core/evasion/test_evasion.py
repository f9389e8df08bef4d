import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.functional import cross_entropy

from fedrobust.core.data.samples import Samples
from fedrobust.core.evasion import Evasion, Fgsm, Pgd, error_log_odds
from fedrobust.core.gradients.network import Network
from fedrobust.core.models.layers import Normalize
from fedrobust.metrics.scores import Classifier, robust_accuracy
from tests.toys import seeded


def against(network, labels):
    weights = network.initial_weights
    return lambda points, rows: (
        error_log_odds(network.logits(weights, points), labels[rows]),
        None,
    )


def linear(rows, normalize=None):
    layer = nn.Linear(len(rows[0]), len(rows), bias=False)
    layer.weight.data = torch.tensor(rows)
    return Network(layer, (len(rows[0]),), normalize)


@pytest.mark.parametrize("attack", [Fgsm(epsilon=0.1), Pgd(epsilon=0.1)])
@pytest.mark.parametrize("confidence", [1.0, 1e4])
def test_epsilon_is_in_pixels_however_confident_the_model(attack, confidence):
    network = linear([[-confidence], [confidence]], Normalize([0.5], [0.25], 1))
    result = attack.perturb(against(network, torch.tensor([0])), torch.tensor([[0.2]]))
    assert result.item() == pytest.approx(0.3)


def test_an_l2_step_follows_the_gradient():
    objective = against(linear([[0.0, 0.0], [3.0, 4.0]]), torch.tensor([0]))
    result = Fgsm(epsilon=0.5, norm="L2").perturb(objective, torch.zeros(1, 2))
    assert result[0].tolist() == pytest.approx([0.3, 0.4])


def test_log_odds_are_the_cross_entropy_in_another_scale():
    logits, labels = torch.randn(6, 4, generator=seeded()), torch.tensor([0, 1, 2, 3, 0, 1])
    torch.testing.assert_close(
        nn.functional.softplus(error_log_odds(logits, labels)),
        cross_entropy(logits, labels, reduction="none"),
    )


@given(
    st.sampled_from(["fgsm", "pgd"]),
    st.sampled_from(["linf", "l2"]),
    st.floats(0, 2),
    st.integers(0, 99),
)
def test_examples_stay_in_the_ball_and_the_bounds(name, norm, epsilon, seed):
    network = linear(torch.randn(3, 5, generator=seeded(seed)).tolist())
    clean = torch.rand(8, 5, generator=seeded(seed)).round(decimals=1)
    before = clean.clone()
    attack = Evasion.parse({"name": name, "epsilon": epsilon, "norm": norm}, "test")
    result = attack.perturb(
        against(network, torch.arange(8) % 3), clean, lambda: torch.rand(8, 5, generator=seeded())
    )
    assert (result - clean).norm(2 if norm == "l2" else torch.inf, 1).max() <= epsilon + 1e-6
    assert ((result >= 0) & (result <= 1)).all()
    assert torch.equal(clean, before)


@pytest.mark.parametrize(("norm", "dual", "epsilon"), [("linf", 1, 0.03), ("l2", 2, 0.08)])
def test_default_pgd_finds_the_exact_robust_accuracy_of_a_linear_model(norm, dual, epsilon):
    direction = torch.randn(10, generator=seeded())
    direction -= direction.mean()
    network = linear([[0.0] * 10, direction.tolist()])
    inputs = 0.2 + 0.6 * torch.rand(300, 10, generator=seeded(1))
    margins = inputs @ direction
    exact = (margins.abs() > epsilon * direction.norm(dual)).double().mean().item()
    model, test = (
        Classifier(network, network.initial_weights),
        Samples(inputs, (margins > 0).long()),
    )
    assert 0.2 < exact < 0.8
    assert robust_accuracy(model, test, Pgd(epsilon=epsilon, norm=norm), 0) == pytest.approx(exact)


def test_more_restarts_only_lower_the_accuracy():
    network = linear(torch.randn(2, 4, generator=seeded()).tolist())
    model, inputs = (
        Classifier(network, network.initial_weights),
        torch.rand(300, 4, generator=seeded()),
    )
    test = Samples(inputs, network.logits(model.weights, inputs).argmax(1))
    once, often = (
        robust_accuracy(model, test, Pgd(epsilon=0.3, steps=1, step_size=1e-3, restarts=n), 0)
        for n in (1, 5)
    )
    assert often < once < 1


@pytest.mark.parametrize("training", [False, True])
def test_an_attack_leaves_a_batchnorm_and_dropout_model_alone(training):
    module = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 3))
    network = Network(module.train(training), (4,))
    before = copy.deepcopy(module.state_dict())
    objective, clean = against(network, torch.arange(6) % 3), torch.rand(6, 4, generator=seeded())
    first, second = (Pgd(epsilon=0.1, steps=3).perturb(objective, clean) for _ in range(2))
    assert torch.equal(first, second)
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert all(parameter.grad is None for parameter in module.parameters())


@pytest.mark.parametrize(("loss", "accuracy"), [("log-odds", 0), ("Cross Entropy", 1)])
def test_cross_entropy_rounds_on_a_confident_model_and_then_steps_the_wrong_way(loss, accuracy):
    network = linear([[300.0, 0.0], [200.0, 20.0]])
    test = Samples(torch.tensor([[0.5, 0.9]]), torch.tensor([0]))
    model = Classifier(network, network.initial_weights)
    assert robust_accuracy(model, test, Fgsm(epsilon=0.4, loss=loss), seed=0) == accuracy
