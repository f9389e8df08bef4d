"""Time and peak memory from 100 to 1,000 clients, beside the estimate made before the run."""

import json
import resource
import subprocess
import sys
import tempfile

import psutil

import fedrobust
from fedrobust.core.data.cache import reusing_data
from fedrobust.federation.experiment import Experiment
from fedrobust.federation.memory import require_memory
from fedrobust.manifest.loading import load_manifest

ROUNDS = 10
CASES = {
    "`momentum`, `mean`": {},
    "`momentum`, `trimmed-mean`": {"strategy.aggregator": {"name": "trimmed-mean", "f": 10}},
    "`momentum`, `krum`": {"strategy.aggregator": {"name": "krum", "f": 10}},
    "`sgd`, `mean`": {"clients.training": "sgd"},
}


def measure(overrides):
    manifest = {"data": "mnist", "rounds": ROUNDS}
    with reusing_data(), tempfile.TemporaryDirectory() as out:
        estimate = require_memory(Experiment(load_manifest(manifest, overrides)))
        before = psutil.Process().memory_info().rss
        spent = fedrobust.run(manifest, out, overrides=overrides).metrics[-1]["seconds"]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before
    milliseconds = 1000 * (spent["train"] + spent["aggregate"]) / ROUNDS
    return f"{milliseconds:.0f} | {peak / 1e6:.0f} | {estimate / 1e6:.0f}"


if __name__ == "__main__" and sys.argv[1:]:
    print(measure(json.loads(sys.argv[1])), end="")
elif __name__ == "__main__":
    print("| Case | 100 clients: round, ms | Peak, MB | Estimate | 1,000: ms | Peak | Estimate |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, case in CASES.items():
        sizes = [json.dumps({**case, "clients.count": count}) for count in (100, 1000)]
        cells = [subprocess.check_output([sys.executable, __file__, s], text=True) for s in sizes]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
