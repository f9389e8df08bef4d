import math

import pytest
import torch

from fedrobust.core.data.samples import Samples
from strategies.shared_examples import SharedExamples, bias_and_variance
from tests.toys import seeded

LOSSES = ["cross-entropy", "squared-error"]
LABELS = torch.tensor([0, 2, 1, 1])
MODELS = torch.randn(3, 5, 3, generator=seeded(), dtype=torch.float64)
INPUTS = torch.rand(4, 5, generator=seeded(1), dtype=torch.float64)


def by_definition(inputs, loss):
    p = (inputs @ MODELS).softmax(-1)
    mean, one_hot = p.mean(0), torch.eye(3)[LABELS]
    if loss == "cross-entropy":
        return -(one_hot * p.log()).sum(-1).mean(0), -(mean * mean.log()).sum(-1)
    return ((mean - one_hot) ** 2).sum(-1), ((p - mean) ** 2).sum(-1).sum(0) / 2


def finite_differences(function):
    steps = 1e-6 * torch.eye(5, dtype=torch.float64)
    return torch.stack([(function(INPUTS + h) - function(INPUTS - h)) / 2e-6 for h in steps], 1)


def test_values_on_two_models():
    logits, label = torch.tensor([[[0.75, 0.25]], [[0.25, 0.75]]]).log(), torch.tensor([0])
    values = [term.item() for loss in LOSSES for term in bias_and_variance(logits, label, loss)]
    assert values == pytest.approx([-math.log(0.75 * 0.25) / 2, math.log(2), 0.5, 0.25])


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("term", [0, 1], ids=["bias", "variance"])
def test_gradients_match_finite_differences(loss, term):
    inputs = INPUTS.clone().requires_grad_()
    bias_and_variance(inputs @ MODELS, LABELS, loss)[term].sum().backward()
    expected = finite_differences(lambda points: by_definition(points, loss)[term])
    torch.testing.assert_close(inputs.grad, expected, atol=1e-8, rtol=1e-6)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("offset", [-1e4, -math.inf])
@pytest.mark.parametrize("models", [1, 3])
def test_gradients_stay_finite_when_a_class_has_probability_zero(loss, offset, models):
    inputs = INPUTS.clone().requires_grad_()
    logits = inputs @ MODELS[:models] + torch.tensor([offset, 0, 0])
    assert not logits.softmax(-1)[..., 0].any()
    sum(bias_and_variance(logits, LABELS, loss)).sum().backward()
    assert inputs.grad.isfinite().all()
    assert inputs.grad.any()


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(
    ("name", "shares"), [("bias", (1, 0)), ("variance", (0, 1)), ("bva", (1, 0.64))]
)
@pytest.mark.parametrize("steps", [1, 10])
def test_crafting_takes_projected_sign_steps_on_the_objective(loss, name, shares, steps):
    options = {"variance_weight": 0.64} if name == "bva" else {}
    settings = {"name": name, "epsilon": 0.3, "loss": loss, "steps": steps, **options}
    crafted = SharedExamples.parse(settings, "test").craft(
        Samples(INPUTS, LABELS), lambda points: points @ MODELS, (0, 1)
    )
    points = INPUTS
    for _ in range(steps):
        points = points.detach().requires_grad_()
        bias, variance = by_definition(points, loss)
        (shares[0] * bias + shares[1] * variance).sum().backward()
        points = points + (0.3 if steps == 1 else 0.3 / 4) * points.grad.sign()
        points = points.clamp(INPUTS - 0.3, INPUTS + 0.3).clamp(0, 1)
    torch.testing.assert_close(crafted, points)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("name", ["bias", "variance", "bva"])
@pytest.mark.parametrize("margin", [5, 25, 150])
def test_however_confident_the_models_a_step_closes_the_gap_to_the_runner_up(name, loss, margin):
    """The first input raises the right class more than the wrong one, and the second less."""
    weights, leads = torch.tensor([[2.0, 1.0], [1.0, 2.0]]), torch.tensor([[[0.0, 0]], [[1, 0]]])
    method = SharedExamples.parse({"name": name, "loss": loss, "epsilon": 0.25}, "method")
    public = Samples(torch.tensor([[0.5, 0.5]]), torch.tensor([0]))
    shift = leads + torch.tensor([margin, 0])
    crafted = method.craft(public, lambda points: points @ weights + shift, (0, 1))
    assert crafted.tolist() == [[0.25, 0.75]]
