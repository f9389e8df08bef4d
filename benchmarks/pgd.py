"""Runs each of a saved run's own evasion attacks, and torchattacks' with the same steps.

torchattacks climbs the cross-entropy and scores only the last step, as Zhou et al.'s code does.

Usage: python benchmarks/pgd.py RUN [SAMPLES]
"""

import sys
import time
from functools import partial

import torch
import torchattacks

import fedrobust
from fedrobust.metrics.scores import Classifier, attack_subset, robust_accuracy


def peer_accuracy(model, test, attack):
    steps, length = attack.path
    peer = torchattacks.PGD(model, attack.epsilon, length, steps, attack.starts_at_random)
    hits = [model(peer(p.inputs, p.labels)).argmax(1) == p.labels for p in test.chunks(250)]
    return torch.cat(hits).double().mean().item()


def timed(score):
    started = time.perf_counter()
    return score(), time.perf_counter() - started


def main(run, samples="10000"):
    torch.manual_seed(0)
    result = fedrobust.Result(run)
    test = attack_subset(result.manifest.data.load().dataset.test, int(samples))
    model = Classifier(*result.network())
    for label, attack in result.manifest.evaluation.attacks.items():
        robust_accuracy(model, test[:100], attack, seed=0)
        ours, our_time = timed(partial(robust_accuracy, model, test, attack, seed=0))
        theirs, their_time = timed(partial(peer_accuracy, result.model(), test, attack))
        print(f"{label}: {ours:.4f}, torchattacks {theirs:.4f}; {their_time / our_time:.1f}x")


if __name__ == "__main__":
    main(*sys.argv[1:])
