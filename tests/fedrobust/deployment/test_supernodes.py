"""A real SuperLink and SuperNodes on loopback."""

import pytest

from fedrobust.deployment.certificates import write_certificates
from tests.fedrobust.deployment.parties import (
    BVA,
    HOST,
    PATIENCE,
    POISONED,
    Rehearsal,
    await_that,
)
from tests.fedrobust.deployment.supernodes import federation_of

pytestmark = pytest.mark.deployment


def test_poisoning_under_fed_bva_with_a_restarted_and_an_unregistered_node():
    """Each message starts a process, so one short run serves all the checks."""
    rehearsal = Rehearsal(
        {**POISONED, **BVA, "attack.probability": 1, "clients.count": 2, "rounds": 2}
    )
    write_certificates(rehearsal.folder / "keys", 3, [HOST], 1)
    with federation_of(rehearsal) as federation, federation.run(rehearsal) as run:
        link = federation.link
        federation.start("site-2")
        await_that(lambda: link.log.read_text().count("Received successfully") == 2, link.log_tail)
        (node := federation.node("site-0")).terminate()
        node.wait(PATIENCE)
        federation.start("site-0")
        run.wait(PATIENCE)
        assert federation.node("site-2") is None
        log = link.log.read_text()
    assert "completed, 2 rounds" in log, log
    assert rehearsal.assert_in_process_weights().events == []
