"""A real Ray cluster of two nodes, on loopback only."""

import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml

import fedrobust
from fedrobust.engines.flower.superlink import offline_launcher
from fedrobust.storage.run_files import sweep_index
from tests.toys import DIGITS, assert_same_run, write_images

PATIENCE = 180
SABOTAGE = """
import os, pathlib, signal, time, ray
import fedrobust.federation.loop, fedrobust.sweeps.cluster

HERE = pathlib.Path(__file__).parent
fedrobust.federation.loop.CHECKPOINT_SECONDS = fedrobust.sweeps.cluster.SLICE_SECONDS = 0
fedrobust.federation.loop.MAX_CHECKPOINT_SHARE = 0.2

class Median(fedrobust.Rule):
    def __call__(self, updates, context):
        if context.round == 4 and os.getenv("RAY_JOB_ID"):
            (HERE / f"node-{ray.get_runtime_context().get_node_id()}").touch()
            for _ in range(600):  # Hold this node, so that the next run needs the other.
                time.sleep(0.1 * (len(list(HERE.glob("node-*"))) < 2))
            if context.seed == 1 and not (HERE / "killed").exists():
                (HERE / "killed").touch()
                (HERE / "d.npz").rename(HERE / "hidden.npz")
                os.kill(os.getpid(), signal.SIGKILL)
        return fedrobust.Aggregate(updates.median(0).values)
"""


@pytest.fixture
def cluster():
    """The cluster's address, and the environment that keeps Ray on loopback."""
    launcher = offline_launcher()
    address = launcher.home / "address"
    script = (sys.executable, str(Path(__file__).with_name("two_nodes.py")), str(address))
    with launcher.guarding(launcher.home, *script):
        deadline = time.monotonic() + PATIENCE
        while not (address.exists() and address.read_text().endswith("\n")):
            assert time.monotonic() < deadline, launcher.log_tail()
            time.sleep(0.1)
        yield address.read_text().strip(), launcher.environment | {"OMP_NUM_THREADS": "1"}


@pytest.mark.ray
def test_a_sweep_on_two_nodes_equals_the_local_one_though_a_worker_is_killed(cluster):
    address, environment = cluster
    Path("mine.py").write_text(SABOTAGE)
    manifest = {
        **DIGITS,
        "data": {"path": write_images("d.npz")},
        "strategy": {"aggregator": "mine.py:Median", "optimizer": "adam"},
        "sweep": {"seed": [0, 1, 2, 3]},
    }
    Path("m.yaml").write_text(yaml.safe_dump(manifest))
    script = (
        "import fedrobust; fedrobust.run('m.yaml', 'here', jobs=1); "
        f"fedrobust.run('m.yaml', 'there', ray_address={address!r})"
    )
    subprocess.run([sys.executable, "-c", script], env=environment, check=True, timeout=PATIENCE)
    assert Path("killed").exists()
    assert len(list(Path().glob("node-*"))) == 2
    assert sweep_index(Path("there")) == sweep_index(Path("here"))
    for run in sweep_index(Path("here"))["runs"]:
        assert_same_run(*(fedrobust.Result(Path(o, run["folder"])) for o in ("here", "there")))


@pytest.mark.ray
def test_an_address_where_nothing_listens_is_refused_at_once():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(fedrobust.InputError, match="no cluster answers"):
            fedrobust.run({**DIGITS, "sweep": {"seed": [0]}}, "s", ray_address=address)
    assert not Path("s").exists()
