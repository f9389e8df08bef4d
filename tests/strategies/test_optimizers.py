from functools import partial

import pytest
import torch
from torch.optim import SGD, Adam

from fedrobust import InputError
from fedrobust.core.runtime.seeds import stream
from strategies.optimizers import ServerOptimizer

STEP_SIZE = 0.1


@pytest.mark.parametrize(
    ("settings", "reference"),
    [
        ("sgd", partial(SGD, lr=STEP_SIZE)),
        ({"name": "sgd", "lr": 3, "momentum": 0.9}, partial(SGD, lr=3 * STEP_SIZE, momentum=0.9)),
        ("adam", Adam),
        (
            {"name": "adam", "lr": 0.1, "beta1": 0.5, "beta2": 0.9, "epsilon": 0.01},
            partial(Adam, lr=0.1, betas=(0.5, 0.9), eps=0.01),
        ),
    ],
)
def test_an_optimizer_equals_torchs(settings, reference):
    optimizer, state = ServerOptimizer.parse(settings, "optimizer"), {}
    parameters, *gradients = torch.from_numpy(stream(0, "gradients").normal(size=(20, 5)))
    expected = parameters.clone()
    theirs = reference([expected])
    for gradient in gradients:
        gradient[0] = 0
        parameters, state = optimizer(parameters, gradient, STEP_SIZE, state)
        expected.grad = gradient
        theirs.step()
        torch.testing.assert_close(parameters, expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("settings", [{"name": "sgd", "momentum": 0.9}, "adam"])
def test_an_optimizer_neither_changes_nor_keeps_its_arguments(settings):
    optimizer = ServerOptimizer.parse(settings, "optimizer")
    parameters, gradient = torch.zeros(2), torch.ones(2)
    state = optimizer(parameters, gradient, 1, {}).state
    before = {key: value.clone() for key, value in state.items()}
    optimizer(parameters, gradient.add_(1), 1, state)
    torch.testing.assert_close(state, before, rtol=0, atol=0)
    assert (parameters.tolist(), gradient.tolist()) == ([0, 0], [2, 2])


@pytest.mark.parametrize(
    ("name", "key"), [("sgd", "momentum"), ("adam", "beta1"), ("adam", "beta2")]
)
def test_a_decay_of_one_is_refused(name, key):
    with pytest.raises(InputError, match=f"{key}: should be less than 1"):
        ServerOptimizer.parse({"name": name, key: 1}, "optimizer")
