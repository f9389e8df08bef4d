"""The tensor methods, which a manifest's run calls."""

import math

import pytest
import safetensors.torch
import torch

from fedrobust import MeanStrategy, RobustStrategy
from fedrobust.core.exchange import Rejection, Replies
from fedrobust.core.models.layout import Layout
from fedrobust.core.runtime.seeds import stream
from strategies.optimizers import Sgd
from strategies.pre_aggregators import Clip, PreAggregator
from strategies.rules import Aggregate, Mean, Rule
from strategies.screening import NON_FINITE
from strategies.tensor_strategy import MAX_SKIPPED_IN_A_ROW, RoundFacts
from tests.strategies.rules.cases import WITHOUT_A_MODEL

SCALAR = Layout({"w": torch.zeros(1)})
LAYERED = Layout(
    {"mean": torch.zeros(2), "count": torch.tensor(0), "weight": torch.zeros(3, 4)},
    buffers={"mean", "count"},
)
PARAMETERS = LAYERED.parameter_count
UNGUARDED = {"mean", "fedavg"}
STATEFUL_OPTIMIZERS = [{"name": "sgd", "momentum": 0.9}, "adam"]

every_optimizer = pytest.mark.parametrize("optimizer", STATEFUL_OPTIMIZERS, ids=str)
every_rule = pytest.mark.parametrize("rule", WITHOUT_A_MODEL)


def replies_of(updates, rejections=(), clients=None):
    updates = torch.as_tensor(updates, dtype=torch.float32).reshape(len(updates), -1)
    clients = list(range(len(updates))) if clients is None else clients
    return Replies(clients, updates, torch.zeros(len(updates)), rejections)


def scalar_step(strategy, values, rejections=(), step_size=1.0):
    facts = RoundFacts(1, torch.zeros(1), SCALAR, step_size)
    return strategy.step(facts, replies_of(values, rejections))


def layered_facts(round=1, weights=None, step_size=1.0):
    weights = torch.zeros(LAYERED.size) if weights is None else weights
    return RoundFacts(round, weights, LAYERED, step_size, None, lambda: torch.ones(PARAMETERS))


def layered_replies(round=1):
    return replies_of(stream(0, "updates", round).normal(1, 0.5, (14, LAYERED.size)))


def play(strategy, rounds, weights=None):
    for round in rounds:
        weights = strategy.step(layered_facts(round, weights), layered_replies(round)).weights
    return weights


def test_the_server_subtracts_the_aggregate_times_the_step():
    outcome = scalar_step(MeanStrategy(), [1, 3], step_size=0.25)
    assert outcome.weights.tolist() == [-0.5]
    assert outcome.client_weights.tolist() == [0.5, 0.5]
    assert outcome.aggregate.tolist() == [2]
    assert outcome.skipped is None


def test_a_malformed_reply_lowers_f_and_a_missing_one_does_not():
    def result(rejection):
        strategy = RobustStrategy("trimmed-mean", f=1)
        return scalar_step(strategy, [0, 3, 9], [rejection]).weights.item()

    assert result(Rejection(3, "no reply", False)) == -3
    assert result(Rejection(3, "wrong shape", True)) == pytest.approx(-4)


def test_f_is_lowered_for_one_round_and_not_below_zero():
    strategy = RobustStrategy("trimmed-mean", f=1)
    outcome = scalar_step(strategy, [math.nan, 0, math.inf, 3, 9])
    assert outcome.weights.item() == pytest.approx(-4)
    assert outcome.replies.rejections == [(0, NON_FINITE, True), (2, NON_FINITE, True)]
    assert outcome.tolerated == 0
    outcome = scalar_step(strategy, [0, 3, 9])
    assert (outcome.weights.item(), outcome.tolerated) == (-3, 1)


@every_rule
def test_a_round_with_no_replies_is_skipped(rule):
    facts = layered_facts(weights=torch.ones(LAYERED.size))
    refused = Replies.refused(facts.weights, [Rejection(0, "no reply", False)])
    outcome = RobustStrategy(rule, f=1).step(facts, refused)
    assert outcome.skipped
    assert not outcome.overflowed
    assert outcome.weights.eq(1).all()


@pytest.mark.parametrize("values", [[math.nan, math.inf], [3e38, 3e38]])
def test_a_round_lost_to_overflow_says_so(values):
    outcome = scalar_step(MeanStrategy(), values, step_size=10)
    assert outcome.skipped
    assert outcome.overflowed
    assert outcome.weights.item() == 0


def test_skipped_rounds_are_counted_across_a_resume_until_one_succeeds():
    strategy, resumed = MeanStrategy(), MeanStrategy()
    for _ in range(MAX_SKIPPED_IN_A_ROW - 1):
        scalar_step(strategy, [math.nan])
    resumed.load_state_dict(strategy.state_dict())
    assert not resumed.stuck
    assert NON_FINITE in scalar_step(resumed, [math.nan]).failure(5)
    assert resumed.stuck
    scalar_step(resumed, [1])
    assert not resumed.stuck


@every_rule
def test_buffers_reach_neither_the_rule_nor_the_step_size(rule):
    plain, changed = layered_replies(), layered_replies()
    changed.updates[:, PARAMETERS:] = torch.tensor([0.0, -4.0]).repeat(7)[:, None]
    first, second = (
        RobustStrategy(rule, f=1).step(layered_facts(step_size=0.1), replies).weights
        for replies in (plain, changed)
    )
    assert torch.equal(first[:PARAMETERS], second[:PARAMETERS])
    assert second[PARAMETERS:].tolist() == pytest.approx([2, 2, 2])


@pytest.mark.parametrize("rule", [name for name in WITHOUT_A_MODEL if name not in UNGUARDED])
def test_one_client_cannot_set_a_buffer(rule):
    replies = layered_replies()
    replies.updates[:, PARAMETERS:] = -1
    replies.updates[5, PARAMETERS:] = 1e30
    outcome = RobustStrategy(rule, f=1).step(layered_facts(), replies)
    assert outcome.weights[PARAMETERS:].tolist() == [1, 1, 1]


def test_a_nan_in_a_buffer_rejects_the_whole_reply():
    replies = layered_replies()
    replies.updates[5, -1] = math.nan
    outcome = MeanStrategy().step(layered_facts(), replies)
    assert outcome.replies.rejections == [(5, NON_FINITE, True)]
    assert outcome.weights.isfinite().all()


@every_rule
def test_a_step_leaves_its_inputs_unchanged(rule):
    facts, replies = layered_facts(), layered_replies()
    RobustStrategy(rule, f=1).step(facts, replies)
    assert torch.equal(replies.updates, layered_replies().updates)
    assert not facts.weights.any()


@every_rule
@every_optimizer
def test_six_rounds_equal_three_and_a_resume(rule, optimizer):
    whole, first, second = (RobustStrategy(rule, f=1, optimizer=optimizer) for _ in range(3))
    weights = play(first, range(1, 4))
    second.load_state_dict(safetensors.torch.load(safetensors.torch.save(first.state_dict())))
    assert torch.equal(play(second, range(4, 7), weights), play(whole, range(1, 7)))


def test_a_sample_depends_on_seed_round_and_purpose_alone():
    strategy = MeanStrategy(seed=3)
    sample = strategy.sample(2, range(100), 10)
    assert sample == sorted(set(sample))
    assert len(sample) == 10
    others = [
        strategy.sample(1, range(100), 10),
        strategy.sample(2, range(100), 10, "evaluate"),
        MeanStrategy(seed=4).sample(2, range(100), 10),
    ]
    assert sample not in others
    assert strategy.sample(2, range(100), 10) == sample
    assert strategy.sample(2, range(3), 5) == [0, 1, 2]


def snapshot(strategy):
    return {key: value.clone() for key, value in strategy.state_dict().items()}


@every_rule
def test_a_preview_is_the_steps_aggregate_and_changes_no_state(rule):
    strategy = RobustStrategy(rule, f=1, optimizer="adam")
    facts, replies = layered_facts(2, play(strategy, [1])), layered_replies(2)
    before = snapshot(strategy)
    preview = strategy.preview(facts, replies)
    assert strategy.preview(facts, Replies.refused(facts.weights, [])) is None
    torch.testing.assert_close(snapshot(strategy), before, rtol=0, atol=0)
    assert preview.shape == (PARAMETERS,)
    assert torch.equal(strategy.step(facts, replies).aggregate, preview)


@every_optimizer
@pytest.mark.parametrize("value", [math.nan, 3e38])
def test_a_skipped_round_leaves_the_rule_and_the_optimizer_as_they_were(optimizer, value):
    rule = {"name": "centered-clipping", "tau": 1e300}
    strategy = RobustStrategy(rule, optimizer=optimizer)
    facts = layered_facts(2, play(strategy, [1]), step_size=100)
    before = snapshot(strategy) | {"skipped_in_a_row": torch.tensor(1)}
    outcome = strategy.step(facts, replies_of(torch.full((1, LAYERED.size), value)))
    assert outcome.overflowed
    assert outcome.aggregate is None
    torch.testing.assert_close(snapshot(strategy), before, rtol=0, atol=0)


def test_an_aggregate_whose_square_overflows_does_not_freeze_adam():
    strategy = MeanStrategy(optimizer="adam")
    assert scalar_step(strategy, [1e30]).overflowed
    assert scalar_step(strategy, [5]).weights.item() == pytest.approx(-0.001)


@every_optimizer
def test_buffers_stay_out_of_the_optimizer(optimizer):
    plain, optimized = (play(MeanStrategy(optimizer=o), [1, 2, 3]) for o in ("sgd", optimizer))
    assert torch.equal(plain[PARAMETERS:], optimized[PARAMETERS:])
    assert (plain != optimized)[:PARAMETERS].all()


@pytest.mark.parametrize(
    ("rule", "step"),
    [
        (rule, step)
        for rule in WITHOUT_A_MODEL
        for step, step_class in PreAggregator.choices.items()
        if not (step_class.blends and Rule.named(rule).needs_identities)
    ],
)
def test_every_rule_runs_after_every_pre_aggregator(rule, step):
    strategy, replies = RobustStrategy(rule, f=1, pre_aggregators=step), layered_replies()
    outcome = strategy.step(layered_facts(), replies)
    assert outcome.aggregate.sum() > 0
    assert outcome.client_weights is None or outcome.client_weights.shape == (14,)
    assert torch.equal(replies.updates, layered_replies().updates)


@pytest.mark.parametrize(
    ("steps", "optimizer"),
    [
        ([{"name": "Clip", "bound": 2}], {"name": "SGD", "lr": "1/2"}),
        ({"name": "clip", "bound": 2}, Sgd(lr=0.5)),
        (Clip(bound=2), Sgd(lr=0.5)),
        (("arc", Clip(bound=2)), Sgd(lr=0.5)),
    ],
)
def test_parts_are_given_as_names_mappings_or_objects(steps, optimizer):
    strategy = RobustStrategy(Mean(), f=0, pre_aggregators=steps, optimizer=optimizer)
    assert scalar_step(strategy, [0, 8]).weights.item() == -0.5


@pytest.mark.parametrize("sizes", [[9, 1, 9, 9, 3], {4: 3, 2: 9, 1: 1}])
def test_a_rule_learns_the_facts_of_the_clients_that_passed_screening(sizes, monkeypatch):
    contexts = []

    def watch(rule, updates, context):
        contexts.append(context)
        return Aggregate(updates[0])

    monkeypatch.setattr(Mean, "__call__", watch)
    facts = RoundFacts(6, torch.zeros(1), SCALAR, sizes=sizes)
    strategy = MeanStrategy(pre_aggregators="clip", seed=7)
    strategy.step(facts, replies_of([0, math.nan, 0], clients=[1, 2, 4]))
    (context,) = contexts
    assert (context.clients, context.sizes, context.seed, context.round) == ([1, 4], [1, 3], 7, 6)
