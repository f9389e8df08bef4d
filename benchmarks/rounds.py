"""Times a training round of 10 clients beside ByzFL 0.0.11 given preloaded tensors.

    python benchmarks/rounds.py [CIFAR10.npz]

Both sides run the same model, batch size and rule on the same cores, in alternating bursts. Each
figure is the median burst, and ByzFL gets whichever thread count suits it best. The last column is
the share of our time that the round's multiplications would take at this machine's best rate:
that of one core where we use no more.
"""

import itertools
import statistics
import sys

import torch
from bursts import burst
from byzfl_peer import Peer
from torch.utils.flop_counter import FlopCounterMode

from fedrobust.engines.local import LocalEngine
from fedrobust.federation.experiment import Experiment
from fedrobust.federation.server import Server
from fedrobust.manifest.loading import load_manifest

BURSTS = 9
CLIENTS = 10
PEER_RULES = {"mean": "Average", "trimmed-mean": "TrMean"}


def experiment_for(model, data, batch_size, rule, device="cpu"):
    training = {"name": "momentum", "batch_size": batch_size, "weight_decay": 0.0085}
    manifest = {
        "data": {**data, "normalize": {"mean": 0.5, "std": 0.5}},
        "model": model,
        "clients": {"count": CLIENTS, "training": training},
        "strategy": {"aggregator": {"name": rule, "f": 1}},
    }
    return Experiment(load_manifest(manifest), device)


def compare(experiment, rule):
    server, engine = Server(experiment), LocalEngine(experiment.clients)
    peer = Peer(experiment, PEER_RULES[rule]).play
    sides = [
        (lambda: server.play_round(engine), experiment.definition.prefers_one_thread),
        (peer, True),
        (peer, False),
    ]
    bursts = [[burst(*side) for side in sides] for _ in range(BURSTS)]
    ours, *theirs = map(statistics.median, zip(*bursts, strict=True))
    return ours, min(theirs)


def arithmetic_milliseconds(experiment, samples):
    network, square = experiment.network, torch.rand(1024, 1024)
    one_core = network.execution.name == "dense" and experiment.definition.prefers_one_thread
    with FlopCounterMode(display=False) as counter:
        network.as_module(network.initial_weights)(torch.rand(1, *network.shape)).sum().backward()
    product = min(burst(lambda: square @ square, one_core) for _ in range(2))
    return samples * counter.get_total_flops() / (2 * 1024**3) * product


if __name__ == "__main__":
    mnist, cifar = {"name": "mnist"}, {"path": sys.argv[1]} if sys.argv[1:] else {"name": "cifar10"}
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads available\n")
    print("| Model | Batch | Rule | fedrobust, ms | ByzFL, ms | Ratio | Arithmetic |")
    print("|---|--:|---|--:|--:|--:|--:|")
    cases = [("mlp", mnist, 1), ("mlp", mnist, 32), ("cnn", cifar, 32)]
    for (model, data, width), rule in itertools.product(cases, PEER_RULES):
        experiment = experiment_for(model, data, width, rule)
        ours, theirs = compare(experiment, rule)
        share = arithmetic_milliseconds(experiment, CLIENTS * width) / ours
        figures = f"{ours:.2f} | {theirs:.2f} | {theirs / ours:.1f}x | {share:.0%}"
        print(f"| `{model}` | {width} | `{rule}` | {figures} |", flush=True)
