"""`fedrobust serve` and `fedrobust join` as processes, with TLS."""

import os
import shlex
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
import yaml

import fedrobust
from fedrobust.engines.flower.superlink import free_port
from tests.fedrobust.deployment.parties import (
    CHECKOUT,
    HOST,
    POISONED,
    Processes,
    Rehearsal,
    await_that,
)

pytestmark = pytest.mark.deployment
GATED = """
import time
from pathlib import Path

import fedrobust


class Gated(fedrobust.HonestClient):
    def fit(self, parameters, config):
        gate = Path(__file__).with_name(f"gate-{self.id}-{config['server-round']}")
        if gate.exists():
            gate.with_suffix(".reached").touch()
        while gate.exists():
            time.sleep(0.01)
        return super().fit(parameters, config)
"""
CHECKPOINT_EVERY_ROUND = (
    "from fedrobust.federation import loop\n"
    "loop.CHECKPOINT_SECONDS, loop.MAX_CHECKPOINT_SHARE = 0, 1e9"
)


@pytest.mark.skipif(os.name != "posix", reason="stalls a process with SIGSTOP")
def test_a_run_outlives_a_killed_site_a_killed_server_and_a_stalled_site():
    Path("gated.py").write_text(GATED)
    code = f"{Path('gated.py').absolute()}:Gated"
    rehearsal = Rehearsal({**POISONED, "rounds": 9, "clients.subclass": code})
    address = f"{HOST}:{free_port()}"
    serve = rehearsal.serve_command(address)
    join = [*rehearsal.join_command(address, 1), "--code", "gated.py:Gated"]
    gates = [Path(f"gate-{name}") for name in ("1-2", "1-4", "1-6", "0-8")]

    def reach(gate):
        await_that(gate.with_suffix(".reached").exists, processes.log)

    for gate in gates:
        gate.touch()
    with ThreadPoolExecutor() as threads, Processes() as processes:
        server, site = processes.start(*serve, first=CHECKPOINT_EVERY_ROUND), processes.start(*join)
        others = [threads.submit(rehearsal.join, address, k, 90, code=[code]) for k in (0, 2)]

        reach(gates[0])
        site.kill()
        gates[0].unlink()
        site = processes.start(*join)

        reach(gates[1])
        server.kill()
        server.wait()
        assert fedrobust.Result("run").rounds_completed == 3
        gates[1].unlink()
        server = processes.start(*serve, "--set", "deployment.round_timeout=3")

        reach(gates[2])
        site.send_signal(signal.SIGSTOP)
        gates[2].unlink()
        reach(gates[3])
        site.send_signal(signal.SIGCONT)
        await_that(lambda: "site-1 is back" in processes.log(), processes.log)
        gates[3].unlink()

        processes.assert_success(server, site)
        assert [other.result() for other in others] == [None, None]
    result = rehearsal.assert_in_process_weights()
    assert [(event["round"], event["client"], event["reason"]) for event in result.events] == [
        (6, 1, "no reply within 3 s"),
        (7, 1, "still at work on an earlier request"),
    ]
    assert [row["round"] for row in result.metrics] == [0, 2, 4, 6, 8, 9]


def on_this_machine(service, port):
    """Its command, with each mount as the path behind it, and the network as loopback."""
    mounts = dict(volume.split(":")[1::-1] for volume in service["volumes"])
    network = {"server": HOST, **dict.fromkeys(("server:9400", "0.0.0.0:9400"), f"{HOST}:{port}")}

    def translated(word):
        if not word.startswith("/"):
            return network.get(word, word)
        (mount,) = [mount for mount in mounts if Path(word).is_relative_to(mount)]
        return Path(mounts[mount], Path(word).relative_to(mount))

    return map(translated, shlex.split(service["command"]))


def test_the_compose_files_commands_give_the_in_process_weights():
    services = yaml.safe_load((CHECKOUT / "docker/compose.yaml").read_text())["services"]
    shutil.copy(CHECKOUT / "docker/manifest.yaml", "manifest.yaml")
    Path("rehearsal/run").mkdir(parents=True)
    on_gpu, port = services.pop("site-2-gpu"), free_port()
    assert on_gpu["command"] == services["site-2"]["command"] + " --device cuda"
    assert on_gpu["volumes"] == services["site-2"]["volumes"]
    with Processes() as processes:
        for setup in (True, False):
            chosen = [s for s in services.values() if (s.get("profiles") == ["setup"]) == setup]
            processes.assert_success(*[processes.start(*on_this_machine(s, port)) for s in chosen])
    deployed, local = fedrobust.Result("rehearsal/run"), fedrobust.run("manifest.yaml", "local")
    torch.testing.assert_close(deployed.network()[1], local.network()[1], atol=1e-4, rtol=0)
    assert (deployed.events, deployed.accuracy > 0.5) == ([], True)
