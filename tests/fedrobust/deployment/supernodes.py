"""A rehearsal's sites as SuperNodes of a private SuperLink, with TLS and node authentication."""

import tempfile
from contextlib import ExitStack, contextmanager

import psutil

from fedrobust.engines.flower.superlink import free_port, private_superlink
from tests.fedrobust.deployment.parties import CHECKOUT, PATIENCE


class Federation:
    def __init__(self, link, rehearsal, stack):
        self.link, self._rehearsal, self._stack = link, rehearsal, stack
        self._watchers = {}

    def register(self, names):
        commands = [
            self.link.start(
                *("flwr", "supernode", "register", "--name", name),
                str(self._rehearsal.folder / "keys" / name / "supernode.pub"),
            )
            for name in names
        ]
        for command in commands:
            command.communicate(timeout=PATIENCE)
            assert command.returncode == 0, self.link.log_tail()

    def start(self, name):
        keys, data = self._rehearsal.folder / "keys" / name, self._rehearsal.data / f"{name}.npz"
        command = [
            *("flower-supernode", "--superlink", self.link.address, "--port", str(free_port())),
            *("--root-certificates", str(keys / "ca.crt")),
            *("--auth-supernode-private-key", str(keys / "supernode.key")),
            *("--node-config", f"data='{data}' device='cpu'"),
        ]
        guarded = self.link.guarding(tempfile.mkdtemp(dir=self.link.home), *command)
        self._watchers[name] = self._stack.enter_context(guarded)

    def node(self, name):
        """Its process, unless it has ended or has yet to start."""
        return next(iter(psutil.Process(self._watchers[name].pid).children()), None)

    def run(self, rehearsal):
        """`flwr run` for this or another manifest with the same sites' data."""
        config = {"manifest": str(rehearsal.data / "manifest.yaml"), "out": str(rehearsal.out)}
        return self.link.flwr_run(CHECKOUT, {**config, **rehearsal.server_files(), "sites": True})


@contextmanager
def federation_of(rehearsal):
    keys = rehearsal.folder / "keys" / "server"
    options = [
        "--enable-supernode-auth",
        *("--ssl-ca-certfile", str(keys / "ca.crt")),
        *("--ssl-certfile", str(keys / "certificate.pem")),
        *("--ssl-keyfile", str(keys / "private.key")),
    ]
    with private_superlink(options, keys / "ca.crt") as link, ExitStack() as stack:
        federation = Federation(link, rehearsal, stack)
        names = [f"site-{client}" for client in range(rehearsal.count)]
        federation.register(names)
        for name in names:
            federation.start(name)
        yield federation
