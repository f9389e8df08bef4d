"""Counts the passes that Fed_BVA's crafting takes, and times it against the rest of a round."""

from pathlib import Path

from fedrobust.engines.local import LocalEngine
from fedrobust.federation.experiment import Experiment
from fedrobust.federation.server import Server
from fedrobust.manifest.loading import load_manifest

MANIFEST = Path(__file__).parents[1] / "experiments/fed-bva-mnist.yaml"
ROUNDS = 4


def measure(steps):
    experiment = Experiment(load_manifest(MANIFEST, {"strategy.shared_examples.steps": steps}))
    server, engine = Server(experiment), LocalEngine(experiment.clients)
    server.play_round(engine)
    before = server.totals.metrics()["seconds"]

    crafted_batches, logits = [], experiment.network.execution.logits

    def counted(weights, inputs, uniform=None):
        crafted_batches.append(len(inputs))
        return logits(weights, inputs, uniform)

    experiment.network.execution.logits = counted
    for _ in range(ROUNDS):
        server.play_round(engine)
    seconds = {k: (v - before[k]) / ROUNDS for k, v in server.totals.metrics()["seconds"].items()}
    passes = f"{len(crafted_batches) / ROUNDS:g} of {min(crafted_batches)} images"
    craft, total = seconds["craft"], sum(seconds.values())
    print(f"| {steps} | {passes} | {craft:.3f} | {total:.2f} | {craft / total:.1%} |")


if __name__ == "__main__":
    print("| Steps | Passes a round | Crafting, s | Round, s | Share |\n|---|---|---|---|---|")
    measure(1)
    measure(10)
