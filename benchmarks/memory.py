"""Samples the resident memory of a whole `fedrobust run` of 20,000 rounds on MNIST."""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from fedrobust.storage.run_folder import RunFolder

MANIFEST = Path(__file__).parents[1] / "experiments/label-flip-mnist.yaml"
MARKS = (1_000, 5_000, 10_000, 15_000, 19_500)

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "fedrobust", "run", MANIFEST, "--out", out]
        run = psutil.Popen(command, stdout=subprocess.DEVNULL)
        samples = []
        while run.poll() is None:
            with suppress(psutil.NoSuchProcess):
                row = RunFolder(out).latest_metrics() or {"round": 0}
                samples.append((row["round"], run.memory_info().rss / 1e6))
            time.sleep(0.05)
    for mark in MARKS:
        print(f"round {mark}: {next(size for round, size in samples if round >= mark):.0f} MB")
    print(f"peak: {max(size for _, size in samples):.0f} MB")
