"""Carries out jobs on an existing Ray cluster, whose nodes need share no disk with the driver.

A run goes out in slices. Each takes the run's files along and brings them back at a checkpoint,
so a lost node, or a lost driver, costs one slice.
"""

import json
import logging
import socket
import tempfile
import time
from collections import deque
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import ray

from fedrobust.core.data.cache import reusing_data
from fedrobust.core.data.files import UserData
from fedrobust.core.runtime.errors import InputError
from fedrobust.engines.jobs import Endings, Job, carry_out, play_in_process
from fedrobust.federation.tensorboard_log import mirror_now
from fedrobust.manifest.loading import load_manifest
from fedrobust.storage.run_files import RUN_FILES, SUMMARY, RunFiles
from fedrobust.storage.run_folder import RunFolder
from fedrobust.storage.writing import locked, replace_file

SLICE_SECONDS = 60.0
RETRIES = 5
CONNECT_SECONDS = 10
MIN_IN_FLIGHT = 16


class Slice(NamedTuple):
    files: dict[str, bytes]
    paused: bool
    error: str | None


@contextmanager
def connected(address: str, gpus: float) -> Iterator[None]:
    """Never starts a cluster, and leaves alone a connection that the caller already has."""
    ours = not ray.is_initialized()
    try:
        if ours:
            _connect(address)
        if gpus and not ray.cluster_resources().get("GPU"):
            raise InputError(f"device: the Ray cluster at {address} has no GPU")
        yield
    finally:
        if ours:
            ray.shutdown()


def _connect(address: str) -> None:
    host, _, port = address.rpartition(":")
    if address != "auto" and not (host and port.isdigit() and "/" not in host):
        raise InputError(f"ray address: expected HOST:PORT or auto, got {address!r}")
    try:
        if host:  # Ray itself would go on trying for minutes.
            socket.create_connection((host.strip("[]"), int(port)), CONNECT_SECONDS).close()
        ray.init(address, logging_level=logging.ERROR)
    except (OSError, OverflowError) as error:
        raise InputError(f"ray address: no cluster answers at {address} ({error})") from None


def on_cluster(jobs: Sequence[Job], gpus: float, limit: int | None) -> Endings:
    """Each run takes one CPU and `gpus` GPUs, and at most `limit` are out at once."""
    remote: Any = ray.remote(num_cpus=1, num_gpus=gpus, max_retries=RETRIES, max_calls=0)(_slice)
    stored: dict[Hashable, Any] = {}
    waiting, running = deque(jobs), dict[Any, Job]()
    try:
        while waiting or running:
            room = limit or max(MIN_IN_FLIGHT, 2 * int(ray.cluster_resources().get("CPU", 0)))
            while waiting and len(running) < room:
                job = waiting.popleft()
                data = load_manifest(job.settings).data
                if data.source not in stored:
                    stored[data.source] = ray.put({data.source: data.load()})
                given = (_files(job.folder), stored[data.source], "cuda" if gpus else "cpu")
                running[remote.remote(job, *given, SLICE_SECONDS)] = job
            (ready,), _ = ray.wait(list(running))
            job = running.pop(ready)
            paused, error = _receive(job, ready)
            if paused:
                waiting.appendleft(job)
            else:
                yield job, error
    except KeyboardInterrupt:
        for job in running.values():
            RunFolder(job.folder).mark_stopped("interrupted")
        raise
    finally:
        for task in running:
            ray.cancel(task, force=True)


def _receive(job: Job, task: Any) -> tuple[bool, str | None]:
    try:
        files, paused, error = ray.get(task)
        _store(files, job.folder)
    except (ray.exceptions.RayError, OSError, InputError) as fault:
        return False, f"{type(fault).__name__}: {fault}"
    if job.tensorboard:
        mirror_now(RunFiles(job.folder))
    return paused, error


def _store(files: Mapping[str, bytes], folder: Path) -> None:
    """The summary goes last, and a blank one first, since files without one are nobody's."""
    with locked(folder):
        if files and not (folder / SUMMARY).exists():
            blank = {**json.loads(files[SUMMARY]), "status": "running", "rounds_completed": 0}
            replace_file(folder / SUMMARY, json.dumps(blank).encode())
        for name, content in files.items():
            replace_file(folder / name, content)


def _files(folder: Path) -> dict[str, bytes]:
    return {name: (folder / name).read_bytes() for name in RUN_FILES if (folder / name).exists()}


class _Paused(BaseException):
    """Not an `Exception`, which would mark the run as failed."""


class _SlicedFolder(RunFolder):
    def __init__(self, path: Path, seconds: float) -> None:
        super().__init__(path)
        self._pause_at = time.monotonic() + seconds

    def save(self, checkpoint: Any, network: Any, facts: Mapping[str, Any]) -> None:
        super().save(checkpoint, network, facts)
        if facts["status"] == "running" and time.monotonic() >= self._pause_at:
            raise _Paused


def _slice(
    job: Job, files: dict[str, bytes], data: dict[Hashable, UserData], device: str, seconds: float
) -> Slice:
    with tempfile.TemporaryDirectory(prefix="fedrobust-") as scratch, reusing_data(data):
        folder = _SlicedFolder(Path(scratch), seconds)
        for name, content in files.items():
            (folder.path / name).write_bytes(content)
        try:
            error = carry_out(
                job._replace(folder=folder.path, tensorboard=False),
                device,
                lambda experiment, _, progress: play_in_process(experiment, folder, progress),
            )
        except _Paused:
            return Slice(_files(folder.path), True, None)
        return Slice(_files(folder.path), False, error)
