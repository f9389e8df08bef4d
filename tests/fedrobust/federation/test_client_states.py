import pytest
import torch

from fedrobust.federation.client_states import ClientStates


def replies_of(sent):
    updates = torch.tensor(list(sent.values()), dtype=torch.float32).reshape(len(sent), 1)
    return list(sent), {"m": updates}


def play(momenta, gradients):
    """What clients with these gradients send, at momentum 0.9."""
    rows, fresh = momenta.of(list(gradients))
    sent = {
        client: gradient if client in fresh else 0.9 * rows["m"][row].item() + 0.1 * gradient
        for row, (client, gradient) in enumerate(gradients.items())
    }
    momenta.keep(*replies_of(sent))
    return sent


def test_a_client_sampled_in_rounds_1_and_3_builds_on_its_first_message():
    momenta = ClientStates(3)
    assert play(momenta, {0: 5, 2: 10}) == {0: 5, 2: 10}
    assert play(momenta, {0: 15, 1: 7}) == pytest.approx({0: 6, 1: 7})
    assert play(momenta, {1: 7, 2: 20}) == pytest.approx({1: 7, 2: 11})


def test_a_client_whose_reply_was_rejected_keeps_its_momentum():
    momenta = ClientStates(2)
    momenta.keep(*replies_of({0: 1, 1: 2}))
    momenta.keep(*replies_of({1: 5}))
    momenta.keep(*replies_of({}))
    rows, fresh = momenta.of([0, 1])
    assert (rows["m"].tolist(), fresh) == ([[1], [5]], [])


def test_a_later_round_does_not_write_into_earlier_replies():
    momenta, earlier = ClientStates(2), replies_of({0: 1, 1: 2})
    momenta.keep(*earlier)
    momenta.keep(*replies_of({1: 5}))
    assert earlier[1]["m"].tolist() == [[1], [2]]


@pytest.mark.parametrize("first", [{}, {2: 10}, {0: 1, 1: 2, 2: 3}])
def test_a_resume_knows_the_rows_and_who_is_fresh(first):
    whole, resumed = ClientStates(3), ClientStates(3)
    whole.keep(*replies_of(first))
    resumed.load_state_dict(whole.state_dict())
    assert play(resumed, {1: 4, 2: 20}) == play(whole, {1: 4, 2: 20})
