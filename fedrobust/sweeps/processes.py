"""Carries out jobs on this machine's cores or GPUs, in processes that last for the sweep."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any

import loky
import torch
from threadpoolctl import threadpool_limits

from fedrobust.core.data.cache import reusing_data
from fedrobust.core.runtime.capacity import free_bytes
from fedrobust.engines.jobs import Endings, Job, carry_out, one_by_one
from fedrobust.storage.run_folder import RunFolder

CAN_FORK = sys.platform == "linux"
WORKER_BYTES = 200_000_000
WATCH_SECONDS = 0.1
STOP_SECONDS = 5


def worker_devices(device: str, count: int | None, run_bytes: int = 0) -> list[str]:
    """A device for each worker. By default each GPU has one, or each core as memory allows."""
    gpus = range(torch.cuda.device_count() if device == "cuda" else 0)
    devices = [f"cuda:{index}" for index in gpus] or [device]
    fitting = max(1, free_bytes(torch.device("cpu")) // (run_bytes + WORKER_BYTES))
    count = count or (min(loky.cpu_count(), fitting) if device == "cpu" else len(devices))
    return [devices[index % len(devices)] for index in range(count)]


def in_processes(jobs: Sequence[Job], devices: Sequence[str]) -> Endings:
    """A run's threads do not depend on how many jobs are left, so resuming changes no bit."""
    if len(devices) == 1:
        yield from one_by_one(jobs, devices[0])
        return
    threads = max(1, min(torch.get_num_threads(), loky.cpu_count() // len(devices)))
    waiting = deque(jobs)
    workers = [_Worker(device, threads) for device in devices[: len(jobs)]]
    try:
        for worker in workers:
            worker.begin(waiting.popleft())
        while busy := {worker.pipe: worker for worker in workers if worker.job}:
            for pipe in wait(list(busy)):
                worker = busy[pipe]
                ending = worker.ending()
                if waiting:
                    worker.begin(waiting.popleft())
                yield ending
    finally:
        for worker in workers:
            worker.interrupt()
        for worker in workers:
            worker.reap()


class _Worker:
    def __init__(self, device: str, threads: int) -> None:
        self._device, self._threads = device, threads
        self._process: Any = None
        self.job: Job | None = None

    def begin(self, job: Job) -> None:
        if self._process is None or not self._process.is_alive():
            context = self._context()
            self.pipe, theirs = context.Pipe()
            arguments = (theirs, self._device, self._threads, os.getpid())
            self._process = context.Process(target=_serve, args=arguments)
            self._process.start()
            theirs.close()
        self.job = job
        self.pipe.send(job)

    def ending(self) -> tuple[Job, str | None]:
        job, self.job = self.job, None
        assert job is not None
        try:
            return job, self.pipe.recv()
        except EOFError, OSError:
            self.reap()
            RunFolder(job.folder).mark_stopped("failed")
            return job, f"its process ended with status {self._process.exitcode}; out of memory?"

    def interrupt(self) -> None:
        if self._process is not None:
            self._process.terminate()

    def reap(self) -> None:
        if self._process is not None:
            self._process.join(STOP_SECONDS)
            if self._process.is_alive():
                os.kill(self._process.pid, signal.SIGKILL)
                self._process.join()

    def _context(self) -> Any:
        """A fork starts at once and shares the loaded data, but breaks CUDA and OpenMP's threads.

        loky starts afresh without running the user's script again, as `spawn` would.
        """
        if CAN_FORK and self._device == "cpu" and self._threads == 1:
            return multiprocessing.get_context("fork")
        return loky.backend.get_context("loky")


def _serve(pipe: Connection, device: str, threads: int, parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, _interrupt_once)
    threading.Thread(target=_exit_with, args=[parent], daemon=True).start()
    torch.set_num_threads(threads)
    with suppress(KeyboardInterrupt, EOFError), reusing_data(), threadpool_limits(threads):
        while True:
            pipe.send(carry_out(pipe.recv(), device))


def _interrupt_once(*_: object) -> None:
    """A scheduler signals every process, and then the parent signals its workers again."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise KeyboardInterrupt


def _exit_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(WATCH_SECONDS)
    os._exit(1)
