"""Times `label-audit` beside `mean` on the Table 3 workload, without evaluation.

The two play the same rounds in alternating bursts. Audits thin out as a run goes on, so the ratio
is given for all the rounds up to each of several points.
"""

import time
from pathlib import Path

from fedrobust.core.runtime.tuning import tuned
from fedrobust.engines.local import LocalEngine
from fedrobust.federation.experiment import Experiment
from fedrobust.federation.server import Server
from fedrobust.manifest.loading import load_manifest

MANIFEST = Path(__file__).parents[1] / "experiments" / "label-flip-mnist.yaml"
RULES = ("mean", "label-audit")
BURST = 100
POINTS = (500, 2000, 5000, 20000)


def players(rule: str) -> tuple[Server, LocalEngine]:
    settings = {"strategy.aggregator": rule, "data.public_per_class": 6}
    experiment = Experiment(load_manifest(MANIFEST, settings))
    return Server(experiment), LocalEngine(experiment.clients)


def main() -> None:
    runs = {rule: players(rule) for rule in RULES}
    seconds = dict.fromkeys(RULES, 0.0)
    print("| Rounds | `mean`, ms a round | `label-audit` | Ratio |\n|--:|--:|--:|--:|")
    with tuned(single_thread=True):
        for rounds in range(BURST, POINTS[-1] + 1, BURST):
            for rule, (server, engine) in runs.items():
                start = time.process_time()
                for _ in range(BURST):
                    server.play_round(engine)
                seconds[rule] += time.process_time() - start
            if rounds in POINTS:
                mean, audit = (1000 * seconds[rule] / rounds for rule in RULES)
                print(f"| {rounds:,} | {mean:.2f} | {audit:.2f} | {audit / mean:.2f} |", flush=True)


if __name__ == "__main__":
    main()
