"""Times a whole round under a searched attack, beside ByzFL 0.0.11 given preloaded tensors.

    python benchmarks/searched_attack.py

100 clients train `mlp` on MNIST at batch 32. A fifth send `alie`, whose z is searched in 12 runs of
the defence, which is `nnm` and then `trimmed-mean`; a 13th run gives the step. ByzFL trains only
the honest clients. Its defence gets arrays or tensors, whichever is faster in a trial.
"""

import itertools
import statistics
import time

import byzfl
import numpy as np
import torch
from byzfl_peer import Peer
from rules import seconds

from fedrobust.core.runtime.tuning import tuned
from fedrobust.engines.local import LocalEngine
from fedrobust.federation.experiment import Experiment
from fedrobust.federation.server import Server
from fedrobust.manifest.loading import load_manifest

CLIENTS, ATTACKERS, BATCH_SIZE, TRIALS = 100, 20, 32, 12
TURNS, OWN_ROUNDS_A_TURN = 2, 10
MANIFEST = {
    "data": {"name": "mnist", "normalize": {"mean": 0.5, "std": 0.5}},
    "model": "mlp",
    "clients": {"count": CLIENTS, "training": {"name": "momentum", "batch_size": BATCH_SIZE}},
    "attack": {"name": "alie", "z": "search", "trials": TRIALS, "count": ATTACKERS},
    "strategy": {"pre_aggregators": ["nnm"], "aggregator": "trimmed-mean"},
}


def peer_round(experiment):
    peer = Peer(experiment, "TrMean", ["NNM"])
    server = peer.server

    # Each of its two steps gets the kind of matrix on which it is faster.
    trial = torch.randn(CLIENTS, experiment.network.layout.size)
    nnm, trimmed_mean = (at_its_best(step(ATTACKERS), trial) for step in (byzfl.NNM, byzfl.TrMean))
    server.robust_aggregator.pre_agg_list, server.robust_aggregator.aggregator = [nnm], trimmed_mean
    attack = byzfl.Optimal_ALittleIsEnough(trimmed_mean, [nnm], ATTACKERS, evals=TRIALS)

    def play():
        honest = peer.updates()
        server.update_model_with_gradients(
            torch.stack([*honest, *itertools.repeat(attack(honest), ATTACKERS)])
        )

    return play


def at_its_best(step, trial):
    kinds = [step, lambda rows: torch.from_numpy(step(np.asarray(rows)))]
    return min(kinds, key=lambda kind: seconds(lambda: kind(trial), 2))


def timed(play, single_thread):
    with tuned(single_thread):
        started = time.perf_counter()
        play()
        return time.perf_counter() - started


if __name__ == "__main__":
    experiment = Experiment(load_manifest(MANIFEST))
    server, engine = Server(experiment), LocalEngine(experiment.clients)
    peer, own_times, peer_times = peer_round(experiment), [], []
    for _ in range(TURNS):
        for _ in range(OWN_ROUNDS_A_TURN):
            own_times.append(
                timed(lambda: server.play_round(engine), experiment.definition.prefers_one_thread)
            )
        peer_times.append(timed(peer, False))
    ours, theirs = 1000 * statistics.median(own_times), 1000 * min(peer_times)
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads available\n")
    print("| fedrobust, ms | ByzFL, ms | Ratio |\n|--:|--:|--:|")
    print(f"| {ours:.0f} | {theirs:.0f} | {theirs / ours:.1f}x |")
