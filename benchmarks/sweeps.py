"""Times what a sweep adds to its runs: sharing out the cores, checkpoints and validation."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

import fedrobust
from fedrobust.storage.run_folder import RunFolder

LONG_RUN = Path(__file__).parents[1] / "experiments/label-flip-mnist.yaml"


def command_seconds(*arguments, status=0):
    started = time.perf_counter()
    done = subprocess.run([sys.executable, "-m", "fedrobust", *arguments], capture_output=True)
    assert done.returncode == status, done.stderr
    return time.perf_counter() - started


def jobs():
    seconds = []
    for count in "12":
        with tempfile.TemporaryDirectory() as out:
            options = ("--set", "sweep.seed=[0, 1, 2, 3]", "--out", out, "--jobs", count)
            seconds.append(command_seconds("run", LONG_RUN, *options))
    one, two = seconds
    print(f"4 runs: {one:.1f} s with one job, {two:.1f} s with two, {one / two:.2f}x")


def checkpoints():
    save, saves = RunFolder.save, []

    def timed(*arguments):
        started = time.perf_counter()
        save(*arguments)
        saves.append(time.perf_counter() - started)

    RunFolder.save = timed
    with tempfile.TemporaryDirectory() as out:
        seconds = fedrobust.run(LONG_RUN, out, overrides={"rounds": 40_000}).seconds
    spent = sum(saves)
    print(f"{len(saves)} checkpoints: {spent:.2f} s of {seconds:.1f} s, {spent / seconds:.2%}")


def validation():
    for seeds, status in ((10, 0), (1_000, 2)):
        sweep = {
            "seed": list(range(seeds)),
            "clients.training.lr": [rate / 1000 for rate in range(1, 21)],
            "attack.probability": [share / 10 for share in range(1, 11)],
            "strategy.aggregator": ["mean", "faba", "median", "krum", "lfighter"],
        }
        with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
            yaml.safe_dump({**yaml.safe_load(LONG_RUN.read_text()), "sweep": sweep}, file)
            seconds = command_seconds("check", file.name, status=status)
        print(f"check of {1000 * seeds:,} runs: exit status {status} in {seconds:.1f} s")


if __name__ == "__main__":
    for measure in (jobs, checkpoints, validation):
        if sys.argv[1:] in ([], [measure.__name__]):
            measure()
