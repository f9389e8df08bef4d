"""Mirrors a run's metrics for TensorBoard. Reading them from the folder serves every engine."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from fedrobust.core.runtime.errors import InputError
from fedrobust.federation.progress import Progress, Row
from fedrobust.storage.run_files import METRICS, RunFiles

SUFFIX = ".fedrobust"
SYNC_SECONDS = 5.0


def require_tensorboard() -> None:
    if find_spec("tensorboardX") is None:
        raise InputError("tensorboard: needs `pip install 'fedrobust[tensorboard]'`")


class Mirror(Progress):
    """Writes a new event file from round 0, so that a resumed run shows no round twice."""

    def __init__(self, shown: Progress, run: RunFiles) -> None:
        super().__init__(shown.rounds)
        self._shown, self._run = shown, run
        self._writer: Any = None
        self._written, self._sync_at = 0, 0.0

    def update(self, round: int, row: Row | None) -> None:
        self._shown.update(round, row)
        if row and time.monotonic() >= self._sync_at:
            self.sync()

    def sync(self) -> None:
        from tensorboardX import SummaryWriter

        rows = self._run.rows(METRICS)[self._written :]
        if rows and self._writer is None:
            folder = self._run.path.absolute() / "tensorboard"
            for stale in folder.glob(f"events.out.tfevents.*{SUFFIX}"):
                stale.unlink()
            self._writer = SummaryWriter(str(folder), purge_step=0, filename_suffix=SUFFIX)
        for row in rows:
            for tag, value in _scalars({key: row[key] for key in row if key != "round"}):
                self._writer.add_scalar(tag, value, row["round"])
            self._writer.flush()
        self._written += len(rows)
        self._sync_at = time.monotonic() + SYNC_SECONDS

    def close(self) -> None:
        if self._writer:
            self._writer.close()


@contextmanager
def mirrored(shown: Progress, run: RunFiles) -> Iterator[Progress]:
    mirror = Mirror(shown, run)
    try:
        with shown:
            yield mirror
        mirror.sync()
    finally:
        mirror.close()


def mirror_now(run: RunFiles) -> None:
    with mirrored(Progress(0), run):
        pass


def _scalars(values: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for key, value in values.items():
        if isinstance(value, list | Mapping):
            nested = dict(enumerate(value)) if isinstance(value, list) else value
            yield from _scalars(nested, f"{prefix}{key}/")
        elif value is not None:
            yield f"{prefix}{key}", value
