"""Deployment on one machine, with TLS on loopback: `python -m benchmarks.deployment [PART]...`.

`speed` times a round of 4 gRPC sites beside 4 SuperNodes, each a process of its own. `memory`
watches a server process that holds 100 connections. `resnet` sends ResNet18 updates.
"""

import contextlib
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import psutil

import fedrobust
from fedrobust.engines.flower.superlink import HOST, free_port
from fedrobust.storage.run_folder import RunFolder
from tests.fedrobust.deployment.parties import LOOPBACK, PATIENCE, Processes, Rehearsal, await_that
from tests.fedrobust.deployment.supernodes import federation_of
from tests.toys import write_images

MLP = {"data": "mnist", "model": "mlp", "clients.training": {"name": "momentum", "batch_size": 32}}


def round_seconds(rehearsal):
    """The median over the stretches between evaluations, without the first, which warms up."""
    rows = rehearsal.assert_in_process_weights().metrics[1:]
    totals = [(row["round"], row["seconds"]["train"] + row["seconds"]["aggregate"]) for row in rows]
    return statistics.median((b[1] - a[1]) / (b[0] - a[0]) for a, b in pairwise(totals))


def speed():
    settings = {**MLP, "clients.count": 4}
    streams = Rehearsal({**settings, "rounds": 300, "evaluation.every": 50}, "grpc")
    address = f"{HOST}:{free_port()}"
    with Processes() as processes:
        sites = [processes.start(*streams.join_command(address, site)) for site in range(4)]
        processes.assert_success(processes.start(*streams.serve_command(address)), *sites)
    nodes = Rehearsal({**settings, "rounds": 4, "evaluation.every": 1}, "supernodes")
    with federation_of(nodes) as federation, federation.run(nodes) as run:
        run.wait(4 * PATIENCE)
    fast, slow = round_seconds(streams), round_seconds(nodes)
    print(f"a round: gRPC {fast * 1000:.1f} ms, SuperNodes {slow:.1f} s; {slow / fast:.0f}x")


def memory():
    rehearsal = Rehearsal({**MLP, "clients.count": 100, "rounds": 200, "evaluation.every": 20})
    address, folder, megabytes = f"{HOST}:{free_port()}", RunFolder(rehearsal.out), {}
    with ThreadPoolExecutor(100) as threads, Processes() as processes:
        server = psutil.Process(processes.start(*rehearsal.serve_command(address)).pid)
        await_that(lambda: "listening" in processes.log(), processes.log)
        sites = [threads.submit(rehearsal.join, address, site, 60) for site in range(100)]
        while not all(site.done() for site in sites):
            if (row := folder.latest_metrics()) and row["round"] < 200:
                megabytes.setdefault(row["round"], []).append(server.memory_info().rss / 1e6)
            time.sleep(0.05)
        joins = processes.log().count(" joined")
    medians = ", ".join(f"{statistics.median(each):.0f}" for each in megabytes.values())
    print(f"{joins} connections, {len(fedrobust.Result(folder.path).events)} replies missed")
    print(f"{round_seconds(rehearsal) * 1000:.0f} ms a round; server MB by 20 rounds: {medians}")


def resnet():
    data = {"path": write_images(Path("images.npz").absolute(), 40, side=32, channels=3)}
    rehearsal = Rehearsal({"data": data, "model": "resnet18", "clients.count": 2, "rounds": 2})
    with rehearsal.serving():
        pass
    result = rehearsal.assert_in_process_weights()
    size = result.metrics[-1]["bytes_received"] / 4e6
    print(f"ResNet18: 4 updates of {size:.1f} MB, {len(result.events)} missed")


if __name__ == "__main__":
    os.environ.update(LOOPBACK)
    parts = {part.__name__: part for part in (speed, memory, resnet)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            parts[name]()
