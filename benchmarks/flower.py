"""Times fedrobust beside an ordinary Flower simulation on Ray, in `flower_peer`.

    python benchmarks/flower.py rounds
    python benchmarks/flower.py fed-bva [ROUNDS]

The peer has 100 nodes, a one-thread actor on each core, and its data as ready tensors. Both sides
run through fedrobust's launcher, which contacts only loopback.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import loky
import yaml

import fedrobust
from fedrobust.engines.flower.superlink import private_superlink

PEER = Path(__file__).absolute().with_name("flower_peer")
CHECKOUT = PEER.parents[1]
FED_BVA = CHECKOUT / "experiments/fed-bva-mnist.yaml"
FEDERATION = f"num-supernodes=100 client-resources-num-cpus=1 init-args-num-cpus={loky.cpu_count()}"
ROUNDS, WARM_ROUNDS = 12, 2


def peer_run(config):
    """Its log, with a row for each round, and the seconds from start to end."""
    started = time.perf_counter()
    with private_superlink() as link:
        log = link.home / "log.json"
        with link.flwr_run(PEER, {**config, "log": str(log)}, FEDERATION) as run:
            run.wait()
        if not log.exists():
            sys.exit(link.log_tail())
        return json.loads(log.read_text()), time.perf_counter() - started


def typical_round(times):
    return statistics.median(b - a for a, b in pairwise(times[WARM_ROUNDS:]))


def compare_rounds():
    """100 clients of `mlp`, all taking part, each for one epoch at batch 32."""
    training = {"name": "sgd", "epochs": 1, "batch_size": 32, "lr": 0.01, "momentum": 0.9}
    manifest = {
        "rounds": ROUNDS,
        "data": "mnist",
        "clients": {"count": 100, "training": training},
        "evaluation": {"every": 1},
    }
    theirs = typical_round([row["ended"] for row in peer_run({"rounds": ROUNDS})[0]])
    print("| Clients | fedrobust, s | Stock FedAvg, s | Ratio |\n|---|--:|--:|--:|")
    for name, nodes in (("By default", 0), ("A node each", 100)):
        with private_superlink() as link:
            file, out = link.home / "manifest.yaml", link.home / "run"
            file.write_text(yaml.safe_dump(manifest))
            config = {"manifest": str(file), "out": str(out), "nodes": nodes}
            with link.flwr_run(CHECKOUT, config, FEDERATION) as run:
                run.wait()
            spent = [row["seconds"] for row in fedrobust.Result(out).metrics]
        ours = typical_round([own["train"] + own["aggregate"] for own in spent])
        print(f"| {name} | {ours:.2f} | {theirs:.2f} | {theirs / ours:.1f}x |")


def compare_fed_bva(rounds="100"):
    """The whole command on each side, start-up and every evaluation included."""
    with tempfile.TemporaryDirectory() as out:
        started = time.perf_counter()
        command = ["-m", "fedrobust", "run", FED_BVA, "--out", out, "--set", f"rounds={rounds}"]
        subprocess.run([sys.executable, *command], check=True, stdout=subprocess.DEVNULL)
        ours, last = time.perf_counter() - started, fedrobust.Result(out).metrics[-1]
    print(f"fedrobust: {ours:.0f} s; {last['accuracy']}, {last['robust_accuracy']}", flush=True)
    method = {"model": "small-cnn", "per-round": 10, "epochs": 5, "batch-size": 64, "public": 64}
    log, theirs = peer_run({**method, "rounds": int(rounds), "attack-every": 10})
    print(f"Flower: {theirs:.0f} s; {log[-1]}\n")
    evaluation = last["seconds"]["evaluate"], sum(row["ended"] - row["started"] for row in log)
    parts = {
        "Whole run": (ours, theirs),
        "Evaluation": evaluation,
        "The rest": (ours - evaluation[0], theirs - evaluation[1]),
    }
    print("| Part | fedrobust, s | Flower, s | Ratio |\n|---|--:|--:|--:|")
    for name, (own, peer) in parts.items():
        print(f"| {name} | {own:.0f} | {peer:.0f} | {peer / own:.1f}x |")


if __name__ == "__main__":
    {"rounds": compare_rounds, "fed-bva": compare_fed_bva}[sys.argv[1]](*sys.argv[2:])
