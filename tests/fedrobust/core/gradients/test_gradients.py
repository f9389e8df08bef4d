import pytest
import torch
from torch.nn.functional import cross_entropy

from fedrobust.core.data.samples import Samples
from fedrobust.core.gradients.batch import Batch, Pass
from fedrobust.core.gradients.moments import gradient_moments
from fedrobust.core.gradients.network import Network
from fedrobust.core.models import Model
from fedrobust.core.models.layers import Normalize
from fedrobust.core.runtime.seeds import stream
from tests.toys import seeded

SHAPE, CLASSES = (1, 16, 16), 3


def network_of(name, execution=None):
    torch.manual_seed(0)
    module = Model.named(name)().build(SHAPE, CLASSES).double()
    network = Network(module, SHAPE, Normalize([0.5], [0.25], 3))
    if execution:
        executions = [network.reference, *network.proved_executions()]
        (network.execution,) = [own for own in executions if own.name == execution]
    return network


def cohort_gradients(network, weights, batch, streams=(), onto=None, scales=(1.0,)):
    onto = weights.new_zeros(len(batch.counts), weights.shape[-1]) if onto is None else onto
    return onto, network.execution.add_gradients(
        Pass(weights, batch, onto, scales, streams, training=bool(streams))
    ).losses


def batch_of(counts):
    size = (len(counts), max(counts))
    inputs = torch.rand(*size, *SHAPE, generator=seeded(), dtype=torch.float64)
    return Batch(inputs, torch.randint(CLASSES, size, generator=seeded()), counts)


def by_autograd(network, weights, inputs, labels):
    module = network.as_module(weights)[1]
    loss = cross_entropy(module((inputs - 0.5) / 0.25), labels)
    return torch.cat([g.flatten() for g in torch.autograd.grad(loss, module.parameters())]), loss


@pytest.mark.parametrize("own_weights", [False, True])
@pytest.mark.parametrize("counts", [[1, 1, 1], [4, 4, 4], [2, 5, 1]])
@pytest.mark.parametrize(
    ("name", "execution"),
    [
        ("softmax", "dense"),
        ("mlp", "dense"),
        ("cnn", "chain"),
        ("cnn", "reference"),
        ("cnn", "stacked"),
    ],
)
def test_every_execution_equals_autograd_on_each_client(name, execution, counts, own_weights):
    network, batch = network_of(name, execution), batch_of(counts)
    weights = network.initial_weights
    if own_weights:
        weights = weights + 0.01 * torch.randn(3, len(weights), generator=seeded())
    rows, losses = cohort_gradients(network, weights, batch)
    for row, (own, count) in enumerate(zip(weights.expand(3, -1), counts, strict=True)):
        expected = by_autograd(network, own, batch.inputs[row, :count], batch.labels[row, :count])
        torch.testing.assert_close((rows[row], losses[row]), expected)


def test_every_execution_drops_the_same_units():
    def gradients(execution, streams):
        network = network_of("small-cnn", execution)
        return cohort_gradients(network, network.initial_weights, batch_of([3, 2]), streams)[0]

    looped = gradients("chain", [stream(0, "a"), stream(0, "b")])
    torch.testing.assert_close(gradients("stacked", [stream(0, "a"), stream(0, "b")]), looped)
    torch.testing.assert_close(gradients("reference", [stream(0, "a"), stream(0, "b")]), looped)
    assert not torch.allclose(gradients("chain", ()), looped)


def test_a_pass_changes_the_clients_buffers_and_the_weights_stay_as_they_were():
    module = torch.nn.Sequential(torch.nn.BatchNorm1d(1, momentum=0.5), torch.nn.Linear(1, 2))
    network = Network(module, (1,))
    weights = network.initial_weights.clone()
    batch = Batch(torch.tensor([[[2.0], [6.0]]]), torch.tensor([[0, 1]]), [2])
    count = network.layout.parameter_count
    buffers, onto = weights[None, count:].clone(), torch.zeros(1, count)
    network.execution.add_gradients(
        Pass(weights[:count], batch, onto, [1], [stream(0, "a")], buffers, training=True)
    )
    assert buffers.tolist() == [[2, 4.5, 1]]
    assert torch.equal(weights, network.initial_weights)


@pytest.mark.parametrize("name", ["mlp", "cnn", "small-cnn", "cifar-cnn"])
def test_moments_equal_one_sample_at_a_time(name):
    network, batch = network_of(name), batch_of([3])
    inputs, labels, weights = batch.inputs[0], batch.labels[0], network.initial_weights
    each = torch.stack(
        [by_autograd(network, weights, inputs[[i]], labels[[i]])[0] for i in range(3)]
    )
    total, squares = gradient_moments(network, weights, inputs, labels)
    torch.testing.assert_close(total[: each.shape[1]], each.sum(0))
    torch.testing.assert_close(squares, each.square().sum())


@pytest.mark.parametrize(
    ("name", "execution"), [("mlp", "dense"), ("small-cnn", "chain"), ("small-cnn", "stacked")]
)
def test_shared_samples_and_scales_add_onto_each_row(name, execution):
    network, batch, extra = network_of(name, execution), batch_of([2, 4]), batch_of([3])
    weights, shared = network.initial_weights, Samples(extra.inputs[0], extra.labels[0])
    onto, scales = torch.ones(2, len(weights)).double(), [0.5, 2.0]
    _, losses = cohort_gradients(network, weights, batch.followed_by(shared), (), onto, scales)
    common = by_autograd(network, weights, shared.inputs, shared.labels)
    for row, count in enumerate(batch.counts):
        own = by_autograd(network, weights, batch.inputs[row, :count], batch.labels[row, :count])
        expected = 1 + scales[row] * (own[0] + common[0]), own[1] + common[1]
        torch.testing.assert_close((onto[row], losses[row]), expected)


def test_clients_side_by_side_equal_one_after_another():
    network, batch, threads = network_of("small-cnn"), batch_of([16] * 5), torch.get_num_threads()
    results = []
    for count in (1, 3):
        torch.set_num_threads(count)
        streams = [stream(0, "a", client=client) for client in range(5)]
        results.append(cohort_gradients(network, network.initial_weights, batch, streams)[0])
        assert torch.get_num_threads() == count
    torch.set_num_threads(threads)
    assert torch.equal(*results)
