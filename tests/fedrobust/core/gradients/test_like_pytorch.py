"""Any module trains as it does in a plain PyTorch loop, whichever execution runs it."""

import copy
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file
from torch import nn
from torch.nn.functional import cross_entropy

import fedrobust
from clients.honest import ClientSetup, HonestClient
from clients.training import Momentum, Sgd
from fedrobust import InputError, RunError
from fedrobust.core.data.samples import PIXEL_BOUNDS, Samples
from fedrobust.core.exchange import Task
from fedrobust.core.gradients.network import Network
from fedrobust.core.runtime.seeds import stream
from tests.fedrobust.core.gradients.oddities import MODELS, Calls, stack
from tests.toys import DIGITS, SGD, seeded

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")
# Three clients that can run as a group, and one that cannot keep up.
SPLIT = [np.arange(12), np.arange(8, 20), np.arange(4, 16), np.arange(14, 20)]


def samples(shape=(6,)):
    return Samples(torch.randn(20, *shape, generator=seeded()), torch.arange(20) % 3)


def twins(build):
    """Built twice, since a copy loses the hooks on tensors."""
    with torch.random.fork_rng():
        return [(torch.manual_seed(0), build())[1] for _ in range(len(SPLIT) + 1)]


def logits(module, inputs):
    output = module(inputs.to(next(module.parameters()).dtype, copy=True))
    return output["logits"] if isinstance(output, dict) else output


def descend(module, batches, **options):
    optimizer = torch.optim.SGD(
        [own for own in module.parameters() if own.requires_grad], **options
    )
    for batch in batches:
        optimizer.zero_grad()
        cross_entropy(logits(module, batch.inputs), batch.labels).backward()
        for parameter in module.parameters():
            parameter.grad = None if parameter.grad is None else parameter.grad.to_dense()
        optimizer.step()


def clients(network, data, training):
    setup = ClientSetup(network, data, ("a", "b", "c"), 0, PIXEL_BOUNDS, training, {})
    return [HonestClient(client, own, setup) for client, own in enumerate(SPLIT)]


def assert_sgd_equals_pytorch(network, modules, data):
    options = {"lr": 0.2, "momentum": 0.5, "weight_decay": 0.1}
    training, start = Sgd(epochs=2, batch_size=4, **options), network.initial_weights
    replies = training(clients(network, data, training), Task(1, [0, 1, 2, 3], start, 0.2))
    for client, (module, update) in enumerate(zip(modules, replies.updates, strict=True)):
        source = stream(0, "training", 1, client)
        orders = [source.permutation(SPLIT[client]) for _ in range(2)]
        descend(module, [batch for order in orders for batch in data[order].chunks(4)], **options)
        state = network.tensors.state_dict(start - update)
        torch.testing.assert_close(state, dict(module.state_dict()), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("name", MODELS)
def test_local_epochs(name):
    ours, *theirs = twins(MODELS[name])
    data = samples()
    assert_sgd_equals_pytorch(Network(ours, (6,)), theirs, data)
    assert torch.equal(data.inputs, samples().inputs)


@pytest.mark.parametrize("name", MODELS)
def test_a_gradient_a_round_and_then_the_gradient_of_the_inputs(name):
    ours, theirs, *_ = twins(MODELS[name])
    network, data, training = Network(ours, (6,)), samples(), Momentum(alpha=1, batch_size="full")
    weights, count = network.initial_weights, network.layout.parameter_count
    for round in range(3):
        task = Task(round, [0, 1, 2, 3], weights, 0.2)
        update = training(clients(network, data, training), task).updates[0]
        weights = weights - torch.cat([0.2 * update[:count], update[count:]])
    descend(theirs, [data[:12]] * 3, lr=0.2)
    theirs.eval()
    given, expected = (data.inputs.clone().requires_grad_() for _ in range(2))
    models = torch.stack([weights, network.initial_weights])
    first, _ = network.execution.cohort_logits(models, given.expand(2, -1, -1))
    torch.testing.assert_close(first, true := logits(theirs, expected), atol=1e-4, rtol=1e-3)
    first[:, 0].sum().backward()
    true[:, 0].sum().backward()
    torch.testing.assert_close(given.grad, expected.grad, atol=1e-4, rtol=1e-3)


def twisted(layer, twist):
    match twist:
        case "hook":
            layer.register_forward_pre_hook(lambda _, inputs: inputs[0] - 0.25)
        case "frozen":
            layer.requires_grad_(False)
        case "residual":
            return Calls(lambda n, x: n.f(x) + x.mean(), f=layer)
    return layer


IMAGE_LAYERS = {
    "pooled": lambda: nn.Sequential(nn.Conv2d(2, 2, 3, padding=2), nn.MaxPool2d(2), nn.ReLU()),
    "reflected": lambda: nn.Conv2d(2, 2, 3, padding=1, padding_mode="reflect", bias=False),
    "grouped": lambda: nn.Conv2d(2, 2, 3, padding="same", groups=2),
    "ceiling": lambda: nn.Sequential(
        nn.Conv2d(2, 2, 2, padding=2), nn.ReLU(), nn.MaxPool2d(2, ceil_mode=True)
    ),
    "norm": lambda: nn.BatchNorm2d(2),
    "relu": lambda: nn.ReLU(),
}
TWISTS = st.sampled_from([None] * 6 + ["hook", "frozen", "residual"])


@settings(max_examples=120)
@given(
    st.lists(st.tuples(st.sampled_from(sorted(IMAGE_LAYERS)), TWISTS), max_size=3),
    st.lists(st.tuples(st.integers(1, 6), st.booleans() | st.just(True), TWISTS), max_size=2),
)
def test_every_execution_of_a_random_module(images, dense):
    def build():
        layers = [twisted(IMAGE_LAYERS[name](), twist) for name, twist in images] + [nn.Flatten()]
        width = copy.deepcopy(nn.Sequential(*layers))(torch.zeros(2, 2, 4, 4)).shape[1]
        for size, bias, twist in dense:
            layers += [twisted(nn.Linear(width, size, bias), twist), nn.ReLU()]
            width = size
        return nn.Sequential(*layers, nn.Linear(width, 3)).double()

    network = Network(twins(build)[0], (2, 4, 4))
    for execution in [network.reference, *network.proved_executions()]:
        network.execution = execution
        assert_sgd_equals_pytorch(network, twins(build)[1:], samples((2, 4, 4)))


@pytest.mark.parametrize(
    ("name", "execution"),
    [("softmax", "dense"), ("mlp", "dense"), ("cnn", "chain"), ("small-cnn", "chain")],
)
def test_the_built_in_models_keep_their_fast_paths(name, execution):
    module = fedrobust.Model.named(name)().build((1, 16, 16), 3)
    assert Network(module, (1, 16, 16)).execution.name == execution


def test_a_fast_path_that_disagrees_with_the_module_steps_aside(monkeypatch):
    with nn.modules.module.register_module_forward_hook(lambda *_: None):
        assert Network(stack(), (6,)).proved_executions() == []
    monkeypatch.setattr(nn.ReLU, "forward", lambda self, x: x.tanh())
    network = Network(stack(), (6,))
    assert (len(network.proved_executions()), network.execution.name) == (3, "reference")


def test_a_fixed_tensor_that_moves_after_all_stops_the_run():
    def forward(n, x):
        if x.max() > 1.5:
            torch.add(n.level, 1, out=n.level)
        return n.f(x)

    network = Network(Calls(forward, {"level": torch.zeros(())}, f=stack()), (6,))
    with pytest.raises(RunError, match="a pass changed level"):
        Sgd()(
            clients(network, samples(), Sgd()), Task(1, [0, 1, 2, 3], network.initial_weights, 0.1)
        )


OWN = """
import torch, fedrobust
from torch import nn
class Net(nn.Module):
    def __init__(self, output, *layers):
        super().__init__()
        self.output, self.layers = output, nn.Sequential(*layers)
    def forward(self, x):
        return self.output(self.layers(x))
def paired(shape, classes):
    return Net(lambda y: (y, None), nn.Flatten(), nn.Linear(64, classes)).bfloat16()
def single(shape, classes):
    return Net(torch.squeeze, nn.Linear(shape[0], 1))
def tokens(shape, classes):
    return Net(lambda y: {"logits": y}, nn.EmbeddingBag(9, 4), nn.Linear(4, classes))
def series(shape, classes):
    return nn.Sequential(nn.Conv1d(shape[0], 2, 2), nn.Flatten(), nn.LazyLinear(classes))
def detached(shape, classes):
    return nn.Sequential(Net(torch.detach, nn.Flatten()), nn.Linear(64, classes))
def backbone(shape, classes):
    front = nn.Sequential(nn.Flatten(), nn.Linear(64, 900), nn.BatchNorm1d(900), nn.Linear(900, 9))
    return nn.Sequential(front.requires_grad_(False).eval(), nn.Linear(9, classes))
def sized(shape, classes, widths: tuple[int, ...] = (), bend="ReLU", bias=True, gain=1.0):
    layers = [nn.Flatten()]
    for width in widths:
        layers += [nn.LazyLinear(width, bias), getattr(nn, bend)()]
    return Net(lambda y: y * gain, *layers, nn.LazyLinear(classes))
class Shoving(fedrobust.HonestClient):
    def fit(self, parameters, config):
        (update,), size, metrics = super().fit(parameters, config)
        return [update + 0.01], size, metrics
"""
FGSM = {"name": "fgsm", "epsilon": 0.1}


@pytest.fixture
def run():
    Path("own.py").write_text(OWN)
    return lambda model, settings=None: fedrobust.run(
        DIGITS, overrides={"model": f"own.py:{model}", **(settings or {})}
    )


def stored(inputs, labels, **keys):
    np.savez("own.npz", x_train=inputs, y_train=labels)
    return {"data": {"path": "own.npz", **keys}, "clients.training": {**SGD, "lr": 0.3}}


def test_one_logit_tokens_and_series_learn(run):
    source = np.random.default_rng(0)
    numbers, words = source.normal(size=(201, 3, 4)), source.integers(0, 9, (200, 1))
    assert run("single", stored(numbers[:, 0], numbers[:, 0, 0] > 0)).accuracy > 0.9
    assert run("series", stored(numbers, numbers[:, 2, 3] > 0, shape=[3, 4])).accuracy > 0.8
    assert run("tokens", stored(words, words[:, 0] % 2)).accuracy == 1
    with pytest.raises(InputError, match="takes whole numbers, and the data has others"):
        run("tokens", stored(words / 2, words[:, 0] % 2))
    with pytest.raises(InputError, match="needs their gradient, and the model takes whole"):
        run("tokens", stored(words, words[:, 0] % 2) | {"evaluation.attacks": {"a": FGSM}})


def test_every_feature_takes_a_tuple_of_bfloat16(run):
    result = run(
        "paired",
        {
            "data.public_per_class": 2,
            "clients.training.adversarial": FGSM,
            "strategy": {
                "aggregator": "label-audit",
                "shared_examples": {"name": "bva", "epsilon": 0.1},
            },
            "evaluation": {"diagnostics": True, "attacks": {"a": FGSM}},
        },
    )
    assert result.robust_accuracy["a"] < result.accuracy
    assert result.metrics[-1]["heterogeneity"] > 0
    assert [row["accuracy"] for row in fedrobust.evaluate(result)] == [
        result.accuracy,
        result.robust_accuracy["a"],
    ]


def test_a_model_without_an_input_gradient_is_not_called_robust(run):
    with pytest.raises(InputError, match="cuts its input off"):
        fedrobust.evaluate(run("detached"), epsilons=[0.1])


def test_a_frozen_backbone_is_neither_sent_nor_checkpointed_nor_moved(run):
    calm = run("backbone", {"rounds": 1})
    shoved = {"clients.subclass": "own.py:Shoving", "attack": "gaussian", "clients.training": SGD}
    result = run("backbone", shoved)
    assert (result.metrics[-1]["bytes_sent"], result.metrics[-1]["bytes_received"]) == (
        6 * 5 * 400,
    ) * 2
    assert (result.folder / "checkpoint.safetensors").stat().st_size < 3000
    before, after = (load_file(own.folder / "model.safetensors") for own in (calm, result))
    assert [name for name in sorted(after) if not torch.equal(before[name], after[name])] == [
        "1.bias",
        "1.weight",
    ]
    assert len(after) == 11


def test_a_factory_takes_options(run):
    Path("m.yaml").write_text(
        "{data: digits, rounds: 2, model: {name: 'own.py:sized', widths: [7, 1e1], bend: Tanh, "
        "bias: no, gain: 1/2}}"
    )
    first = fedrobust.run("m.yaml", "a")
    _, wide, bend, wider, *_ = first.model()[1].layers
    assert (wide.out_features, wide.bias, type(bend), wider.out_features) == (7, None, nn.Tanh, 10)
    assert fedrobust.run("a/manifest.yaml", "b").summary["loss"] == first.summary["loss"]
    with pytest.raises(InputError, match=r"model\.gain was 0\.5, now 2"):
        fedrobust.run("m.yaml", "a", overrides={"model.gain": 2})
    with pytest.raises(
        InputError, match=r"model\.width: unknown key 'width'; did you mean 'widths'"
    ):
        run("sized", {"model.width": 3})
    with pytest.raises(InputError, match=r"model\.widths: should be a valid integer"):
        run("sized", {"model.widths": ["wide"]})
