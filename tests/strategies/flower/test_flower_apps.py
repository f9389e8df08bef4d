"""The strategies in an ordinary Flower app, run by Flower's own `Strategy.start`."""

import inspect
import io
import logging
import math
import random
from functools import cache

import numpy as np
import pytest
import torch
from flwr.app import Array, ArrayRecord, Error, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg
from flwr.serverapp.strategy.strategy_utils import aggregate_metricrecords
from torch import nn

from fedrobust import InputError, MeanStrategy, RobustStrategy, RunError
from fedrobust.core.runtime.seeds import seeded_globals, stream
from strategies.tensor_strategy import MAX_SKIPPED_IN_A_ROW
from tests.fake_grid import FakeGrid
from tests.strategies.rules.cases import WITHOUT_A_MODEL

pytestmark = pytest.mark.usefixtures("inside_a_run")
every_rule = pytest.mark.parametrize("rule", WITHOUT_A_MODEL)


def network():
    with seeded_globals(stream(0, "weights"), torch.device("cpu")):
        return nn.Sequential(nn.Linear(4, 6, False), nn.BatchNorm1d(6), nn.Linear(6, 3, False))


def arrays(state):
    return ArrayRecord({key: Array(np.asarray(value)) for key, value in state.items()})


@cache
def decoded(data):
    return np.load(io.BytesIO(data))


def state_of(record):
    return {key: decoded(array.data) for key, array in record.items()}


def received(message):
    (record,) = message.content.array_records.values()
    return state_of(record)


def content(state, metrics=None):
    metrics = {"num-examples": 10, "loss": 1.0} | (metrics or {})
    return RecordDict({"arrays": arrays(state), "metrics": MetricRecord(metrics)})


def sends(value, metrics=None):
    """A node of the model with one array, `w`."""
    return lambda message: content({"w": np.array(value, np.float32, ndmin=1)}, metrics)


def trained(state, client):
    """About half way to the model whose every number is 1."""
    source = stream(client, "noise")
    return {
        key: ((value + source.normal(1, 0.05, value.shape)) / 2).astype(value.dtype)
        if value.ndim
        else value + 1
        for key, value in state.items()
    }


def learner(client, reply=content):
    return lambda message: reply(trained(received(message), client))


def strategy_for(rule, **arguments):
    def on_the_server(record):
        return arrays(trained(state_of(record), client=99))

    return RobustStrategy(rule, f=1, public_update=on_the_server, fraction_evaluate=0, **arguments)


def start(strategy, nodes, rounds=1, initial=None):
    grid = nodes if isinstance(nodes, Grid) else FakeGrid(nodes)
    initial = {"w": np.zeros(1, np.float32)} if initial is None else initial
    return strategy.start(grid, arrays(initial), rounds)


def train_network(strategy, nodes, rounds=2):
    return start(strategy, nodes, rounds, network().state_dict())


def w(result):
    return result.arrays["w"].numpy().item()


def flat(record):
    return np.concatenate([value.ravel() for value in state_of(record).values()])


def warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno == logging.WARNING]


def test_of_seven_replies_a_nan_and_a_wrong_shape_leave_five(caplog):
    nodes = [sends(value) for value in (1, 2, math.nan, 3, [9, 9], 4, 5)]
    result = start(MeanStrategy(), nodes)
    assert w(result) == pytest.approx(3)
    metrics = result.train_metrics_clientapp[1]
    assert (metrics["replies-used"], metrics["replies-rejected"]) == (5, 2)
    assert warnings(caplog) == [
        "Round 1: the reply of node 2 is unused: holds a NaN or infinite value",
        "Round 1: the reply of node 4 is unused: w has shape (2,), expected (1,)",
    ]


def raw(data, stype="numpy.ndarray"):
    return RecordDict({"arrays": ArrayRecord({"w": Array("float32", (1,), stype, data)})})


def saved(save, array):
    save(file := io.BytesIO(), array)
    return file.getvalue()


ONE = np.ones(1, np.float32)


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (None, "no reply"),
        (Error(0, "out of memory"), "error: out of memory"),
        (Error(0, "x" * 10_000), "x ... x"),
        (RecordDict(), "has 0 array records"),
        (RecordDict({"a": arrays({"w": ONE}), "b": arrays({"w": ONE})}), "has 2 array records"),
        (content({}), "missing or extra keys ['w']"),
        (content({"w": ONE, "v": ONE}), "missing or extra keys ['v']"),
        (content({"w": ONE[0]}), "has shape ()"),
        (content({"w": ONE.astype(np.float64)}), "has dtype float64"),
        (content({"w": np.array(["1"])}), "has dtype <U1"),
        (content({"w": ONE * math.inf}), "NaN or infinite"),
        (raw(b""), "unreadable"),
        (raw(saved(np.save, ONE)[:-1]), "unreadable"),
        (raw(saved(np.save, ONE.astype(object))), "unreadable"),
        (raw(saved(np.save, ONE), "other"), "unreadable"),
        (raw(saved(np.savez, ONE)), "w is not an array"),
    ],
)
def test_an_unusable_reply_is_left_out_with_its_reason(answer, reason, caplog):
    result = start(MeanStrategy(), [sends(2), lambda message: answer, sends(4)])
    assert w(result) == 3
    (warning,) = warnings(caplog)
    assert "node 1" in warning
    assert reason in warning


def test_a_node_counts_once_and_only_if_it_was_asked():
    class Echoing(FakeGrid):
        def send_and_receive(self, messages, *, timeout=None):
            replies = list(super().send_and_receive(messages))
            stranger = Message(content({"w": ONE}), 99, "train")
            repeated = [reply for reply in replies if reply.metadata.src_node_id == 2] * 5
            return [*replies, *repeated, Message(sends(1e6, {"loss": 2})(None), reply_to=stranger)]

    result = start(MeanStrategy(), Echoing([sends(v, {"loss": v}) for v in (1, 2, 9)]))
    assert w(result) == pytest.approx(4)
    assert result.train_metrics_clientapp[1]["loss"] == 2
    assert result.evaluate_metrics_clientapp[1]["loss"] == 2


@pytest.mark.parametrize("value", [math.nan, math.inf, 1e300, 10**400, [1.0], []], ids=type)
def test_one_reply_cannot_set_a_metric(value):
    nodes = [sends(0, {"loss": 2.0}), sends(0, {"loss": 2.0}), sends(0, {"loss": value, "own": 1})]
    result = start(MeanStrategy(), nodes)
    for metrics in (result.train_metrics_clientapp[1], result.evaluate_metrics_clientapp[1]):
        assert metrics["loss"] == 2
        assert "own" not in metrics


def counting(count):
    return lambda state: content(state, {"num-examples": count})


@every_rule
def test_counts_of_zero_give_the_same_model_as_equal_counts(rule):
    result = train_network(strategy_for(rule), [learner(i, counting(0)) for i in range(8)])
    np.testing.assert_array_equal(flat(result.arrays), learned(rule, content))
    assert np.isfinite(flat(result.arrays)).all()


@pytest.mark.parametrize("count", [-10, math.nan, math.inf, 10**18, 10**400, [1]], ids=type)
def test_a_false_count_does_not_move_the_mean(count):
    nodes = [sends(0), sends(0), sends(0), sends(8, {"num-examples": count})]
    assert w(start(MeanStrategy(), nodes)) == 2


@every_rule
def test_a_batch_norm_model_keeps_its_counter_and_averages_its_statistics(rule):
    def with_mean(value):
        return lambda state: content(state | {"1.running_mean": np.full(6, value, np.float32)})

    nodes = [learner(client, with_mean(4 * (client % 2))) for client in range(8)]
    state = train_network(strategy_for(rule), nodes).arrays.to_torch_state_dict()
    counter = state["1.num_batches_tracked"]
    assert (counter.dtype, counter.shape, counter.item()) == (torch.int64, (), 2)
    assert state["1.running_mean"].tolist() == pytest.approx([2] * 6)
    assert list(state) == list(network().state_dict())
    network().load_state_dict(state, strict=True)


@every_rule
def test_the_order_of_replies_does_not_change_the_model(rule):
    result = train_network(strategy_for(rule), FakeGrid(list(map(learner, range(8))), order=1))
    np.testing.assert_array_equal(flat(result.arrays), learned(rule, content))


def test_sampling_follows_the_seed_and_nothing_else():
    def run(seed, order):
        random.seed(order)
        grid = FakeGrid([learner(client) for client in range(12)], order)
        strategy = MeanStrategy(seed=seed, fraction_train=0.5, fraction_evaluate=0)
        model = flat(train_network(strategy, grid, rounds=3).arrays).tolist()
        return [message.metadata.dst_node_id for message in grid.sent], model

    asked, model = run(seed=0, order=1)
    assert run(seed=0, order=2) == (asked, model)
    assert run(seed=1, order=1)[0] != asked
    assert len(asked) == 18
    assert asked[:6] != asked[6:12]


def test_enough_nodes_are_sampled_for_the_rule():
    grid = FakeGrid([sends(1)] * 10)
    start(RobustStrategy("trimmed-mean", f=2, fraction_train=0.1, fraction_evaluate=0), grid)
    assert len(grid.sent) == 5
    start(strategy_for("faba", pre_aggregators="bucketing", fraction_train=0.1), grid)
    assert len(grid.sent) == 10


def test_a_round_waits_for_its_nodes(monkeypatch):
    grid = FakeGrid([sends(1)])
    monkeypatch.setattr("time.sleep", lambda seconds: grid.nodes.update({1: sends(3)}))
    assert w(start(MeanStrategy(), grid)) == 2


def test_a_fraction_of_zero_asks_no_one():
    result = start(MeanStrategy(fraction_train=0), [sends(1), sends(1)])
    assert not result.train_metrics_clientapp
    assert result.evaluate_metrics_clientapp[1]["loss"] == 1


def silent_in(rounds):
    def node(message):
        return None if message.content["config"]["server-round"] in rounds else sends(1)(message)

    return node


def test_too_few_replies_leave_the_model_and_are_recorded(caplog):
    result = start(RobustStrategy("trimmed-mean", f=1), [sends(1), sends(1), silent_in({1})])
    assert w(result) == 0
    assert result.train_metrics_clientapp[1]["round-skipped"] == 1
    assert "Round 1 is skipped: trimmed-mean with f=1 needs 3" in warnings(caplog)[-1]


def test_only_skipped_rounds_in_a_row_end_the_run():
    def run(silent):
        nodes = [sends(1), sends(1), silent_in(silent)]
        return start(RobustStrategy("trimmed-mean", f=1), nodes, 2 * MAX_SKIPPED_IN_A_ROW - 1)

    assert w(run(set(range(20)) - {MAX_SKIPPED_IN_A_ROW})) == 1
    with pytest.raises(RunError, match=r"5 rounds in a row were skipped: .* \(replies: no reply\)"):
        run(range(1, MAX_SKIPPED_IN_A_ROW + 1))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"aggregator": "trimmed-mean"}, "needs f"),
        ({"aggregator": "trimed-mean"}, "did you mean 'trimmed-mean'"),
        ({"aggregator": "centered-clipping", "tao": 1}, "did you mean 'tau'"),
        ({"aggregator": "mean", "pre_aggregators": ["nnm"]}, "nnm needs f"),
        ({"aggregator": "mean", "pre_aggregators": ["nmm"]}, "pre_aggregators: unknown name"),
        ({"aggregator": "mean", "optimizer": {"name": "adam", "lr": 0}}, "optimizer: lr: should"),
        ({"aggregator": "fedavg", "pre_aggregators": ["bucketing"]}, "bucketing blends"),
    ],
)
def test_bad_arguments_are_refused_with_the_cause(arguments, message):
    with pytest.raises(InputError, match=message):
        RobustStrategy(**arguments)


def with_first_layer(change):
    return lambda state: content(state | {"0.weight": change(state["0.weight"])})


FAULTS = {
    "nan": with_first_layer(lambda value: value * math.nan),
    "wrong shape": with_first_layer(np.transpose),
    "reordered": lambda state: content(dict(reversed(state.items()))),
    "reordered under the same keys": lambda state: content(
        dict(zip(state, reversed(state.values()), strict=True))
    ),
    "huge count": counting(10**18),
    "negative count": counting(-70),
    "nan count": counting(math.nan),
    "no metrics": lambda state: RecordDict({"arrays": arrays(state)}),
}


@cache
def learned(rule, reply):
    """The model when one node of eight replies in this way."""
    nodes = [learner(client, reply if client == 3 else content) for client in range(8)]
    result = train_network(strategy_for(rule), nodes)
    assert not any(row["round-skipped"] for row in result.train_metrics_clientapp.values())
    return flat(result.arrays)


@every_rule
@pytest.mark.parametrize("fault", FAULTS)
def test_one_bad_reply_neither_ends_the_run_nor_spoils_the_model(rule, fault):
    clean, untrained = learned(rule, content), flat(arrays(network().state_dict()))
    harm = np.linalg.norm(learned(rule, FAULTS[fault]) - clean)
    assert harm < np.linalg.norm(clean - untrained) / 4


@every_rule
def test_reordered_arrays_give_the_very_same_model(rule):
    np.testing.assert_array_equal(learned(rule, FAULTS["reordered"]), learned(rule, content))


@pytest.mark.parametrize(
    ("count", "expected"), [(20, 2.4), (10**18, 3), (-10, 0), (math.nan, 0), ([5], 0)], ids=str
)
def test_fedavg_caps_a_reported_count(count, expected):
    nodes = [sends(0), sends(0), sends(0), sends(6, {"num-examples": count})]
    assert w(start(RobustStrategy("fedavg"), nodes)) == pytest.approx(expected)


def test_a_false_count_cannot_outvote_a_robust_rule():
    nodes = [sends(0), sends(1), sends(2), sends(3, {"num-examples": 10**9}), sends(100)]
    assert w(start(RobustStrategy("multi-krum", f=1, m=4), nodes)) == 1.5


def test_on_honest_replies_fedavg_equals_flowers_own_with_the_same_arguments():
    def node(client):
        def reply(message):
            assert set(message.content) == {"model", "settings"}
            state = trained(received(message), client)
            return content(state, {"rows": 10 + client, "loss": client / 4, "both": [1, client]})

        return reply

    arguments = {
        "weighted_by_key": "rows",
        "arrayrecord_key": "model",
        "configrecord_key": "settings",
        "train_metrics_aggr_fn": aggregate_metricrecords,
        "evaluate_metrics_aggr_fn": lambda replies, key: MetricRecord({key: len(replies)}),
    }
    nodes, initial = list(map(node, range(5))), {"w": np.zeros((2, 3), np.float32)}
    ours = start(RobustStrategy("fedavg", **arguments), nodes, 2, initial)
    theirs = start(FedAvg(**arguments), nodes, 2, initial)
    np.testing.assert_allclose(flat(ours.arrays), flat(theirs.arrays), rtol=1e-5)
    for key, value in theirs.train_metrics_clientapp[2].items():
        assert ours.train_metrics_clientapp[2][key] == pytest.approx(value)
    assert dict(ours.evaluate_metrics_clientapp[2]) == {"rows": 5}


def test_every_argument_of_fedavg_is_accepted_with_its_default():
    ours = inspect.signature(RobustStrategy).parameters
    for name, parameter in inspect.signature(FedAvg).parameters.items():
        assert ours[name].default == parameter.default


def test_without_a_function_metrics_are_medians():
    nodes = [sends(0, {"loss": loss, "pair": [loss, -loss]}) for loss in (1, 2, 90)]
    metrics = start(MeanStrategy(), nodes).evaluate_metrics_clientapp[1]
    assert dict(metrics) == {"loss": 2, "pair": [2, -2]}


@pytest.mark.parametrize(
    ("records", "loss"),
    [
        ({}, 1),
        ({"other": {"num-examples": 10, "loss": 7.0}}, 1),
        ({"metrics": {"loss": 7.0}}, 1),
        ({"metrics": {"num-examples": 10, "loss": [7.0]}}, 1),
        ({"metrics": {"num-examples": 10, "loss": math.nan}}, 1),
        ({"metrics": {"num-examples": 10, "loss": 7.0, "extra": 1}}, 1),
        ({"metrics": {"num-examples": -30, "loss": 7.0}}, 1),
        ({"metrics": {"num-examples": 10**18, "loss": 7.0}}, 4),
    ],
    ids=str,
)
def test_a_metrics_function_gets_alike_replies_with_capped_counts(records, loss, caplog):
    odd = RecordDict({name: MetricRecord(record) for name, record in records.items()})
    odd["arrays"] = arrays({"w": ONE})
    strategy = MeanStrategy(
        train_metrics_aggr_fn=aggregate_metricrecords,
        evaluate_metrics_aggr_fn=aggregate_metricrecords,
    )
    result = start(strategy, [lambda message: odd, sends(1), sends(1), sends(1)])
    assert result.train_metrics_clientapp[1]["loss"] == pytest.approx(loss)
    assert dict(result.evaluate_metrics_clientapp[1]) == {"loss": pytest.approx(loss)}
    assert not warnings(caplog)


def test_a_metrics_function_that_a_reply_breaks_gives_way_to_medians(caplog):
    def inverses(replies, key):
        return MetricRecord({"inverse": sum(1 / reply["metrics"]["loss"] for reply in replies)})

    nodes = [sends(1), sends(1), sends(1, {"loss": 0.0})]
    result = start(MeanStrategy(train_metrics_aggr_fn=inverses), nodes)
    assert result.train_metrics_clientapp[1]["loss"] == 1
    assert "ZeroDivisionError" in warnings(caplog)[0]


def test_fltrust_follows_the_servers_own_training():
    def add_two(record):
        return arrays({"w": state_of(record)["w"] + 2})

    result = start(RobustStrategy("fltrust", public_update=add_two), [sends(50), sends(-9)], 3)
    assert w(result) == pytest.approx(6)


def test_fltrust_without_the_servers_training_is_refused_before_any_message():
    grid = FakeGrid([sends(1), sends(1)])
    with pytest.raises(InputError, match="fltrust needs public_update"):
        start(RobustStrategy("fltrust"), grid)
    assert not grid.sent


def test_a_public_update_of_the_wrong_shape_is_an_error():
    strategy = RobustStrategy("fltrust", public_update=lambda record: arrays({"w": ONE[0]}))
    with pytest.raises(InputError, match=r"public_update: .* w has shape \(\)"):
        start(strategy, [sends(1), sends(1)])


@every_rule
def test_node_ids_may_take_64_bits(rule):
    ids = [0, *(2**64 - client for client in range(1, 8))]
    grid = FakeGrid({node: learner(client) for client, node in enumerate(ids)})
    metrics = train_network(strategy_for(rule), grid).train_metrics_clientapp[2]
    assert (metrics["replies-used"], metrics["round-skipped"]) == (8, 0)


def listed_round(strategy, sent, *returned, counts=(1, 1)):
    """One round of an app whose arrays have no names."""

    def node(values, count):
        metrics = MetricRecord({"num-examples": count})
        return lambda message: RecordDict({"arrays": ArrayRecord(values), "metrics": metrics})

    grid = FakeGrid(list(map(node, returned, counts)))
    strategy.fraction_evaluate = 0
    return strategy.start(grid, ArrayRecord(sent), num_rounds=1).arrays.to_numpy_ndarrays()


def batch_norm(mean, variance, counted=True):
    values = [np.array([own], np.float32) for own in (1, 0, mean, variance)]
    return values + [np.array(0)] * counted


def test_fedavg_weights_running_means_by_the_counts():
    models = [batch_norm(0, 1), batch_norm(0, 1), batch_norm(4, 1)]
    assert listed_round(RobustStrategy("fedavg"), *models, counts=(1, 3))[2] == 3


def test_a_server_optimizer_leaves_a_listed_running_variance_alone():
    optimizer = {"name": "sgd", "lr": 2}
    models = [batch_norm(0, 1), batch_norm(0, 0.125), batch_norm(0, 0.125)]
    assert listed_round(MeanStrategy(optimizer=optimizer), *models)[3] == 0.125
    uncounted = [model[:-1] for model in models]
    assert listed_round(MeanStrategy(), *uncounted)[3] == 0.125
    with pytest.raises(InputError, match="array 3 has no name, and may be a running variance"):
        listed_round(MeanStrategy(optimizer=optimizer), *uncounted)


def test_no_reply_moves_a_frozen_array_or_a_mask():
    model = nn.Linear(1, 2)
    model.bias.requires_grad_(False)
    model.register_buffer("mask", torch.tensor([0, -torch.inf]))
    sent = [tensor.numpy() for tensor in model.state_dict().values()]
    weight, *fixed = listed_round(MeanStrategy(model=model), sent, *[[a + 1 for a in sent]] * 2)
    np.testing.assert_allclose(weight, sent[0] + 1, rtol=1e-6)
    np.testing.assert_array_equal(fixed, sent[1:])
