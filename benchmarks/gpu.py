"""Times stacked clients beside one client after another in eager PyTorch, on the same device.

    python benchmarks/gpu.py [DEVICE]

It also runs on `cpu`, which only shows that it works.
"""

import sys
import time
from pathlib import Path

import torch
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from fedrobust.core.runtime.tuning import tuned
from fedrobust.engines.local import LocalEngine
from fedrobust.federation.experiment import Experiment
from fedrobust.federation.server import Server
from fedrobust.manifest.loading import load_manifest

EXPERIMENTS = Path(__file__).parents[1] / "experiments"
LOCAL_TRAINING = {"strategy.shared_examples": None, "clients.training.epochs": 1}
BATCH_ONE = {"strategy.aggregator": "mean", "attack": None}


def eager_round(experiment):
    clients, network = experiment.manifest.clients, experiment.network
    training, model = clients.training, network.as_module(network.initial_weights)[1].train()
    weights = network.initial_weights.clone()
    momenta = weights.new_zeros(clients.cohort_size, len(weights))
    held = [experiment.dataset.train[own] for own in experiment.split[: clients.cohort_size]]
    held = [(network.normalize(samples.inputs), samples.labels) for samples in held]

    def one_gradient(inputs, labels, momentum):
        rows = torch.randint(len(labels), (training.batch_size,), device=network.device)
        loss = cross_entropy(model(inputs[rows]), labels[rows])
        gradient = parameters_to_vector(torch.autograd.grad(loss, model.parameters()))
        return momentum.lerp_(gradient + training.weight_decay * weights, training.alpha)

    def one_epoch(inputs, labels, _):
        vector_to_parameters(weights.clone(), model.parameters())
        optimizer = torch.optim.SGD(model.parameters(), training.lr, training.momentum)
        for rows in torch.randperm(len(labels), device=network.device).split(training.batch_size):
            optimizer.zero_grad()
            cross_entropy(model(inputs[rows]), labels[rows]).backward()
            optimizer.step()
        return weights - parameters_to_vector(model.parameters()).detach()

    def play():
        vector_to_parameters(weights, model.parameters())
        train, step = (one_gradient, training.lr) if training.sends_gradient else (one_epoch, 1)
        updates = [train(*own, momentum) for own, momentum in zip(held, momenta, strict=True)]
        weights.sub_(torch.stack(updates).mean(0), alpha=step)

    return play


def milliseconds(play, rounds, device):
    for _ in range(2):
        started = time.perf_counter()
        for _ in range(rounds):
            play()
        getattr(torch, device.type).synchronize(device)
    return 1000 * (time.perf_counter() - started) / rounds


def compare(manifest, overrides, rounds, device):
    experiment = Experiment(load_manifest(EXPERIMENTS / manifest, overrides), device)
    server, engine = Server(experiment), LocalEngine(experiment.clients)
    with tuned(experiment.definition.prefers_one_thread):
        sides = lambda: server.play_round(engine), eager_round(experiment)
        ours, theirs = (milliseconds(play, rounds, experiment.definition.device) for play in sides)
    return f"{ours:.2f} | {theirs:.2f} | {theirs / ours:.1f}x"


if __name__ == "__main__":
    device = sys.argv[1] if sys.argv[1:] else "cuda"
    print("| Round of 10 clients | fedrobust, ms | Eager, ms | Ratio |\n|---|--:|--:|--:|")
    print(f"| `small-cnn`, an epoch | {compare('fed-bva-mnist.yaml', LOCAL_TRAINING, 3, device)} |")
    print(f"| `mlp`, batch 1 | {compare('label-flip-mnist.yaml', BATCH_ONE, 200, device)} |")
