"""Times short bursts, so that two sides can take turns on a machine whose speed drifts."""

import time

from fedrobust.core.runtime.tuning import tuned


def burst(play, single_thread, seconds=0.4):
    """Milliseconds a call."""
    with tuned(single_thread):
        play()
        started, rounds = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - started) < seconds:
            play()
            rounds += 1
    return 1000 * elapsed / rounds
