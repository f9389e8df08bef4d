import math

import numpy as np
import pytest
import torch

from clients.attacks.base import Attack
from clients.attacks.updates import UpdateAttack
from fedrobust import InputError
from fedrobust.core.exchange import Rejection, Replies
from fedrobust.core.runtime.seeds import stream

NAMES = [name for name, choice in Attack.choices.items() if issubclass(choice, UpdateAttack)]
KRUM_FANG = {"name": "fang", "against": "krum"}
SETTINGS = [*NAMES, KRUM_FANG, {"name": "alie", "z": "search"}, {"name": "ipm", "epsilon": 2}]
FINITE = [settings for settings in SETTINGS if settings not in ("nan", "inf")]


@pytest.fixture(autouse=True)
def _several_column_blocks(monkeypatch):
    monkeypatch.setattr("fedrobust.core.numerics.blocks.VALUES_PER_BLOCK", 1)


def read(settings):
    return Attack.parse(settings, "attack")


def replies_of(updates, clients=None):
    updates = torch.as_tensor(updates, dtype=torch.float64).reshape(len(updates), -1)
    clients = list(range(len(updates))) if clients is None else clients
    return Replies(clients, updates, torch.arange(len(updates)), [Rejection(99, "late", False)])


def random_updates(count=10, size=600, seed=0, centre=0.3):
    return torch.from_numpy(stream(seed, "updates").normal(centre, 1, (count, size)))


def mean(replies):
    return replies.updates.mean(0)


def krum(f):
    def pick(replies):
        updates = replies.updates
        squares = (updates[:, None] - updates).square().sum(2).sort(1).values
        return updates[squares[:, 1 : len(updates) - f - 1].sum(1).argmin()]

    return pick


def tamper(settings, replies, attackers, defence=mean, buffers=0, seed=0, round=1):
    count = replies.updates.shape[1] - buffers

    def on_parameters(replies):
        aggregate = defence(replies)
        return None if aggregate is None else aggregate[:count]

    return read(settings).tamper(
        replies, attackers, parameter_count=count, defence=on_parameters, seed=seed, round=round
    )


def forged(settings, updates, attackers, **arguments):
    return tamper(settings, replies_of(updates), attackers, **arguments).updates[attackers]


def last(settings, updates, **arguments):
    return forged(settings, updates, [len(updates) - 1], **arguments)[0].tolist()


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_only_the_attackers_parameters_change_and_only_in_a_copy(settings, dtype):
    updates = random_updates(6).to(dtype)
    given = Replies([1, 2, 4, 7, 8, 9], updates.clone(), torch.zeros(6), [Rejection(3, "", False)])
    result = tamper(settings, given, {2, 3, 8}, buffers=5)
    assert torch.equal(given.updates, updates)
    expected = torch.zeros_like(updates, dtype=torch.bool)
    expected[[1, 4], :-5] = True
    assert torch.equal(result.updates != updates, expected)
    assert result.updates.dtype == dtype
    assert (result.clients, result.rejections) == (given.clients, given.rejections)
    assert torch.equal(result.losses, given.losses)


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
@pytest.mark.parametrize("count", [0, 3])
def test_a_round_without_attackers_is_untouched(settings, count):
    given = Replies(list(range(count)), random_updates(count), torch.zeros(count))
    assert torch.equal(tamper(settings, given, [7]).updates, random_updates(count))


@pytest.mark.parametrize("settings", FINITE, ids=str)
@pytest.mark.parametrize(("honest", "attackers"), [(0, 1), (0, 3), (1, 1), (1, 4), (2, 2)])
@pytest.mark.parametrize("defence", [mean, lambda replies: None], ids=["mean", "skips"])
def test_few_honest_clients_still_give_a_finite_update(settings, honest, attackers, defence):
    updates = random_updates(honest + attackers, 5)
    assert forged(settings, updates, list(range(attackers)), defence=defence).isfinite().all()


@pytest.mark.parametrize("settings", FINITE, ids=str)
@pytest.mark.parametrize("value", [0.0, 1.0])
def test_equal_honest_updates_give_a_finite_update(settings, value):
    assert forged(settings, torch.full((6, 4), value), [4, 5]).isfinite().all()


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_an_attack_on_a_diverging_run_ends(settings):
    updates = (random_updates(6, 8) * 5e37).float()
    result = tamper(settings, Replies(list(range(6)), updates, torch.zeros(6)), [4, 5])
    assert torch.equal(result.updates[:4], updates[:4])


@pytest.mark.parametrize("name", NAMES)
def test_an_attack_says_truly_whether_it_needs_the_honest_updates(name):
    updates = random_updates()
    together = forged(name, updates, [9])
    alone = tamper(name, replies_of(updates[9:], [9]), [9]).updates
    same = torch.allclose(together, alone, rtol=0, atol=0, equal_nan=True)
    assert same != read(name).needs_honest_updates


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_options_are_described_and_read_back(settings):
    attack = read(settings)
    assert all(field.description for field in type(attack).model_fields.values())
    assert read(attack.resolved()) == attack


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"name": "ipm", "epsilon": "auto"}, "epsilon: expected a number above 0, or `search`"),
        ({"name": "alie", "z": -1}, "z: expected a number from 0 up, or `auto` or `search`"),
        ({"name": "alie", "trials": 2}, "trials: should be greater than or equal to 6"),
        ({"name": "fang", "b": 1}, "b: should be greater than 1"),
        ({"name": "fang", "against": "mean"}, "against: should be 'trimmed-mean' or 'krum'"),
    ],
)
def test_a_bad_option_is_named(settings, message):
    with pytest.raises(InputError, match=message):
        read(settings)


def test_options_are_read_as_a_person_means_them():
    assert read({"name": "IPM", "epsilon": "1e-1"}).epsilon == 0.1
    assert read({"name": "alie", "z": "Search"}).z == "search"
    assert read({"name": "fang", "against": "Trimmed_Mean"}).against == "trimmed-mean"


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("sign-flip", -7),
        ({"name": "sign-flip", "scale": 3}, -21),
        ("nan", math.nan),
        ("inf", math.inf),
        ({"name": "ipm", "epsilon": 0.5}, -1.5),
        ({"name": "alie", "z": 2}, -1),
        ("mimic", 1),
        ({"name": "mimic", "target": 5}, 5),
        ("min-max", 1),
        ("min-sum", 1),
    ],
    ids=str,
)
def test_one_coordinate_with_honest_mean_3_and_deviation_2(settings, expected):
    assert last(settings, [1, 3, 5, 7]) == pytest.approx([expected], nan_ok=True)


def test_min_max_and_min_sum_differ_on_lopsided_updates():
    assert last("min-max", [0, 0, 9, 100]) == pytest.approx([0])
    assert last("min-sum", [0, 0, 9, 100]) == pytest.approx([-3])


def test_with_no_honest_client_the_attackers_use_their_own_updates():
    assert forged({"name": "ipm", "epsilon": 1}, [1, 3], [0, 1]).tolist() == [[-2], [-2]]


def test_gaussian_noise_has_its_deviation_and_follows_seed_round_and_client():
    def noise(**arguments):
        return forged({"name": "gaussian", "std": 3}, torch.ones(2, 20_000), [0, 1], **arguments)

    assert noise().std().item() == pytest.approx(3, rel=0.02)
    assert noise().mean().item() == pytest.approx(0, abs=0.05)
    assert torch.equal(noise(), noise())
    assert not torch.equal(*noise())
    assert not torch.equal(noise(), noise(round=2))
    assert not torch.equal(noise(), noise(seed=1))


@pytest.mark.parametrize(
    ("count", "f", "z"), [(10, 2, 0.253347), (50, 12, 0.582842), (10, 7, 1.281552)]
)
def test_alie_takes_z_from_the_clients_in_the_round(count, f, z):
    updates = random_updates(count)
    expected = updates[f:].mean(0) - z * updates[f:].std(0)
    for update in forged("alie", updates, list(range(f))):
        torch.testing.assert_close(update, expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize(("name", "reduce"), [("min-max", torch.amax), ("min-sum", torch.sum)])
@pytest.mark.parametrize("seed", range(4))
def test_gamma_is_the_largest_that_a_plain_bisection_finds(name, reduce, seed):
    updates = random_updates(seed=seed) * torch.linspace(0.5, 2, 10)[:, None]
    honest = updates[2:]

    def cost(update):
        return reduce((honest - update).square().sum(1))

    low, high = 0.0, 100.0
    for _ in range(50):
        gamma = (low + high) / 2
        update = honest.mean(0) - gamma * honest.std(0)
        low, high = (gamma, high) if cost(update) <= max(map(cost, honest)) else (low, gamma)
    torch.testing.assert_close(forged(name, updates, [0, 1])[1], update)


def accepting_up_to(limit, calls):
    """The mean, without the last update if that lies too far from the others' mean."""

    def defence(replies):
        calls.append(replies.updates.data_ptr())
        rest = replies.updates[:-1].mean(0)
        return mean(replies) if (replies.updates[-1] - rest).abs() <= limit else rest

    return defence


@pytest.mark.parametrize("settings", [{"name": "ipm"}, {"name": "alie", "z": "search"}], ids=str)
@pytest.mark.parametrize("limit", [3.5, 10, 47, 100])
@pytest.mark.parametrize(("trials", "precision"), [(12, 0.2), (31, 1e-3)])
def test_a_search_nears_the_edge_of_what_passes(settings, limit, trials, precision):
    calls = []
    defence = accepting_up_to(limit, calls)
    (sent,) = last(settings | {"trials": trials}, [1, 3, 5, 7], defence=defence)
    assert (1 - precision) * limit < 3 - sent <= limit
    assert len(calls) == trials
    assert len(set(calls)) == 1


def test_a_search_avoids_strengths_at_which_the_round_is_skipped():
    def defence(replies):
        return mean(replies) if replies.updates[-1] >= -3 else None

    assert last("ipm", [1, 3, 5, 7], defence=defence) == [-3]


def test_a_searched_z_moves_krum_farther_than_the_formula():
    def harm(z):
        result = tamper({"name": "alie", "z": z}, replies_of(random_updates()), [8, 9], krum(2))
        assert torch.equal(krum(2)(result), result.updates[9])
        return torch.dist(result.updates[9], result.updates[:8].mean(0))

    assert harm("search") > 2 * harm("auto")


def test_fang_draws_between_the_honest_extreme_and_a_factor_beyond():
    honest = [[2, -2, -8, -8], [8, 8, 2, -2]]
    updates = torch.tensor(honest + [[0] * 4] * 2).repeat(1, 200)
    first, second = forged("fang", updates, [2, 3]).view(2, 200, 4)
    assert first.amin(0).tolist() == pytest.approx([1, -4, 2, -2], abs=0.05)
    assert first.amax(0).tolist() == pytest.approx([2, -2, 4, -1], abs=0.05)
    assert not torch.equal(first, second)


def test_fang_opposes_the_defence_and_not_the_mean():
    def median(replies):
        return replies.updates.median(0).values

    (sent,) = last("fang", [-100, 1, 2, 3, 2], defence=median)
    assert -200 <= sent <= -100


@pytest.mark.parametrize(("count", "f"), [(10, 2), (20, 4), (9, 3), (7, 1)])
@pytest.mark.parametrize("seed", range(3))
def test_fang_against_krum_equals_the_plain_halving(count, f, seed):
    updates = random_updates(count, seed=seed, centre=0.1)
    honest, root = updates[f:], math.sqrt(updates.shape[1])
    signs = krum(f)(replies_of(updates)).sign()
    nearest = [sorted(np.linalg.norm(honest - row, axis=1))[1 : count - f - 1] for row in honest]
    strength = min(map(sum, nearest)) / (count - 2 * f - 1) / root + honest.norm(dim=1).max() / root
    while True:
        update = -strength * signs
        if torch.equal(krum(f)(replies_of(torch.vstack([*[update] * f, honest]))), update):
            break
        strength /= 2
        assert strength > 1e-5
    sent = forged(KRUM_FANG, updates, list(range(f)), defence=krum(f))
    torch.testing.assert_close(sent, update.expand(f, -1))


def test_fang_stops_halving_when_krum_cannot_be_fooled():
    (sent,) = last(KRUM_FANG, [10, 10.1, 10.2, 10.3, 10.4], defence=krum(1))
    assert -1e-5 < sent <= -0.5e-5
