"""A private SuperLink for simulation, which contacts only loopback and ends with its owner."""

import os
import site
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import tomli_w

from fedrobust.core.data.named import data_folder
from fedrobust.core.runtime.errors import RunError
from fedrobust.engines.flower import guard

HOST = "127.0.0.1"
START_SECONDS = 60
LOG_TAIL_LINES = 25
OFFLINE = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    # Otherwise Ray finds its own address by way of a public DNS server's, and listens on it.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_ADDRESS": "local",
    "no_proxy": "*",
    "NO_PROXY": "*",
}


@dataclass(frozen=True)
class SuperLink:
    home: Path
    address: str
    environment: dict[str, str]

    @property
    def log(self) -> Path:
        return self.home / "flower.log"

    def log_tail(self) -> str:
        return "\n".join(self.log.read_text(errors="replace").splitlines()[-LOG_TAIL_LINES:])

    def start(self, *command: str) -> subprocess.Popen[bytes]:
        with self.log.open("ab") as log:
            return subprocess.Popen(
                command,
                env=self.environment,
                cwd=self.home,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    @contextmanager
    def guarding(self, scratch: Path, *command: str) -> Iterator[subprocess.Popen[bytes]]:
        """Afterwards, all the command's processes are ended and `scratch` is removed."""
        watcher = self.start(sys.executable, "-P", guard.__file__, str(scratch), *command)
        try:
            yield watcher
        finally:
            watcher.communicate()

    @contextmanager
    def flwr_run(
        self, app: Path, config: Mapping[str, str | int], federation: str = ""
    ) -> Iterator[subprocess.Popen[bytes]]:
        """`flwr run`, which exits when the run ends, with status 0 whether or not it failed."""
        # Flower's inline `key=value` form cannot hold every path, and a file can.
        config_file = self.home / "run-config.toml"
        config_file.write_text(tomli_w.dumps(config), encoding="utf-8")
        options = ["--federation-config", federation] if federation else []
        with self.start(
            "flwr", "run", str(app), "--stream", "-c", str(config_file), *options
        ) as run:
            try:
                yield run
            finally:
                run.kill()


@contextmanager
def private_superlink(
    options: Sequence[str] = ("--insecure", "--simulation"), authority: Path | None = None
) -> Iterator[SuperLink]:
    """If the options turn TLS on, `authority` is the certificate for `flwr` to trust."""
    port = free_port()
    link = offline_launcher(f"{HOST}:{port}")
    _configure(link, authority)
    with link.guarding(
        link.home, "flower-superlink", *options, "--host", HOST, "--port", str(port)
    ):
        _await_port(link, port)
        yield link


def offline_launcher(address: str = "") -> SuperLink:
    """A new home folder and an environment, in which Flower and Ray contact only loopback."""
    # Ray's sockets go here, and the system's limit on their paths rules out a long TMPDIR.
    home = Path(tempfile.mkdtemp(prefix="fedrobust-", dir="/tmp" if os.name == "posix" else None))
    # Without this file in its home folder, Ray queries the cloud metadata addresses.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    return SuperLink(home, address, _environment(home))


def free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        return int(probe.getsockname()[1])


def _configure(link: SuperLink, authority: Path | None) -> None:
    trust = {"root-certificates": str(authority)} if authority else {"insecure": True}
    connection = {"default": "own", "own": {"address": link.address, **trust}}
    (link.home / "config.toml").write_text(tomli_w.dumps({"superlink": connection}))


def _environment(home: Path) -> dict[str, str]:
    return {
        **os.environ,
        **OFFLINE,
        **dict.fromkeys(("HOME", "USERPROFILE", "FLWR_HOME", "RAY_TMPDIR"), str(home)),
        "FEDROBUST_DATA": str(data_folder()),
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]),
        "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path),
        "PYTHONUSERBASE": site.getuserbase(),
    }


def _await_port(link: SuperLink, port: int) -> None:
    deadline = time.monotonic() + START_SECONDS
    while time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection((HOST, port), timeout=1):
            return
        time.sleep(0.1)
    raise RunError(f"the SuperLink did not start:\n{link.log_tail()}")
