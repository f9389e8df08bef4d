import copy

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector

from clients.honest import HonestClient
from clients.training.augmentation import Crop, Flip
from clients.training.schedules import Schedule
from fedrobust.core.exchange import Task
from fedrobust.core.runtime.seeds import RoundDraws, stream
from fedrobust.engines.local import LocalEngine
from fedrobust.federation.server import Server
from tests.toys import SGD, experiment, played

FULL = {"name": "momentum", "batch_size": "full", "lr": 0.1, "alpha": 0.1, "weight_decay": 0.01}
UNEVEN = {"data.partition": {"name": "dirichlet", "beta": 0.5}}


def full_gradient(setting, client, weights):
    module = setting.network.as_module(weights)
    own = setting.dataset.train[setting.split[client]]
    loss = cross_entropy(module(own.inputs), own.labels)
    return parameters_to_vector(torch.autograd.grad(loss, module.parameters())) + 0.01 * weights


@pytest.mark.parametrize("per_round", [5, 2])
def test_momentum_follows_its_definition_across_rounds_that_a_client_sits_out(per_round):
    setting = experiment({**UNEVEN, "clients.training": FULL, "clients.per_round": per_round})
    weights, momenta = setting.network.initial_weights, {}
    for round in range(1, 7):
        sampled = Server(setting).strategy.sample(round, range(5), per_round)
        for client in sampled:
            gradient = full_gradient(setting, client, weights)
            momenta[client] = 0.9 * momenta.get(client, gradient) + 0.1 * gradient
        weights = weights - 0.1 * sum(momenta[client] for client in sampled) / per_round
    torch.testing.assert_close(played(setting).weights, weights)


@pytest.mark.parametrize("adversarial", [False, True])
@pytest.mark.parametrize("shared", [False, True])
def test_sgd_equals_a_plain_pytorch_loop(shared, adversarial):
    training = {**SGD, "batch_size": 64, "weight_decay": 0.01}
    training["adversarial"] = {"name": "fgsm", "epsilon": 0.1} if adversarial else None
    setting = experiment({**UNEVEN, "clients.training": training, "data.public_size": 8})
    start, public = setting.network.initial_weights, setting.public
    task = Task(3, list(range(5)), start, 0.05, shared=public if shared else None)
    replies = LocalEngine(setting.clients).train(task)
    assert len({-(-client.size // 64) for client in setting.clients}) > 1

    for client, update in zip(setting.clients, replies.updates, strict=True):
        module, source = setting.network.as_module(start), stream(0, "training", 3, client.id)
        optimizer = torch.optim.SGD(module.parameters(), 0.05, momentum=0.9, weight_decay=0.01)
        for order in [source.permutation(client.indices) for _ in range(2)]:
            for batch in setting.dataset.train[order].chunks(64):
                inputs = batch.inputs.clone().requires_grad_()
                loss = cross_entropy(module(inputs), batch.labels)
                if adversarial:
                    (slope,) = torch.autograd.grad(loss, inputs, retain_graph=True)
                    perturbed = (batch.inputs + 0.1 * slope.sign()).clamp(0, 1)
                    loss = loss + cross_entropy(module(perturbed), batch.labels)
                if shared:
                    loss = loss + cross_entropy(module(public.inputs), public.labels)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
        torch.testing.assert_close(update, start - parameters_to_vector(module.parameters()))


@pytest.mark.parametrize("model", ["small-cnn", "cifar-cnn"])
@pytest.mark.parametrize("training", [{"name": "momentum", "batch_size": 4}, SGD])
def test_a_client_sends_the_same_alone_as_in_a_cohort(images, model, training):
    extras = {
        "augment": ["crop", "flip"],
        "adversarial": {"name": "pgd", "epsilon": 0.1, "steps": 1},
    }
    settings = {"model": model, "clients.count": 2, "clients.training": {**training, **extras}}
    small = {"clients.training.epochs": 1, "data.public_size": 80} if training is SGD else {}
    setting = experiment({**images, **settings, **small, "attack": "dynamic-flip"})
    task = Task(2, [0, 1], setting.network.initial_weights, 0.05)
    together = setting.setup.training(setting.clients, task)
    for row, client in enumerate(setting.clients):
        config = {"server-round": 2, "lr": 0.05}
        (update,), size, metrics = client.fit(client.get_parameters({}), config)
        np.testing.assert_allclose(update, together.updates[row], atol=1e-6)
        assert (size, metrics["loss"]) == (client.size, pytest.approx(together.losses[row].item()))


@pytest.mark.parametrize("name", ["momentum", "sgd"])
def test_a_client_with_3_samples_trains_on_batches_of_32(name):
    setting = experiment({"clients.training": {"name": name, "batch_size": 32}})
    client = HonestClient(0, np.arange(3), setting.setup)
    start, own = setting.network.initial_weights, setting.dataset.train[:3]
    update = setting.setup.training([client], Task(1, [0], start, 0.01)).updates[0]
    before, after = (
        cross_entropy(setting.network.logits(weights, own.inputs), own.labels)
        for weights in (start, start - 0.1 * update)
    )
    assert after < before


def test_a_rounds_draws_do_not_depend_on_the_rounds_before():
    draws = RoundDraws(0, "batch", 3, 8)
    skipping = copy.deepcopy(draws)
    every = np.array([draws.onward(round)[0] for round in range(1000)])
    np.testing.assert_array_equal([skipping.onward(r)[0] for r in (700, 2)], every[[700, 2]])
    assert len(np.unique(every)) == every.size
    assert every.mean() == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [
        ("constant", [1, 1, 1, 1]),
        ({"name": "step", "milestones": [1, 3], "gamma": 0.5}, [1, 0.5, 0.5, 0.25]),
        ({"name": "exponential", "gamma": 0.5}, [1, 0.5, 0.25, 0.125]),
        ("cosine", [1, 0.853553, 0.5, 0.146447]),
    ],
)
def test_schedules(schedule, factors):
    schedule = Schedule.parse(schedule, "test")
    assert [schedule.factor(round, 4) for round in (1, 2, 3, 4)] == pytest.approx(factors, abs=1e-6)


@pytest.mark.parametrize("training", [FULL, SGD])
def test_the_schedule_reaches_the_step(training):
    frozen = {**training, "schedule": {"name": "step", "milestones": 1, "gamma": 1e-9}}
    torch.testing.assert_close(
        played(experiment({"clients.training": frozen})).weights,
        played(experiment({"clients.training": training, "rounds": 1})).weights,
    )


def test_crop_and_flip():
    images = torch.tensor([[1.0, 2.0], [3.0, 4.0]]).expand(3, 1, 2, 2)
    uniform = torch.tensor([[0.0, 0.0], [0.5, 0.5], [0.99, 0.5]])
    cropped = Crop(padding=1).apply(images, uniform).flatten(1).tolist()
    assert cropped == [[0, 0, 0, 1], [1, 2, 3, 4], [3, 4, 0, 0]]
    assert Flip().apply(images, uniform).flatten(1).tolist()[:2] == [[2, 1, 4, 3], [1, 2, 3, 4]]
