"""The files of one run, read without torch."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from fedrobust.core.runtime.errors import InputError

FORMAT_VERSION = 1
SUMMARY = "summary.json"
MANIFEST = "manifest.yaml"
METRICS = "metrics.jsonl"
EVENTS = "events.jsonl"
TRUST = "trust.jsonl"
LOGS = (METRICS, EVENTS, TRUST)
MODEL = "model.safetensors"
CHECKPOINT = "checkpoint.safetensors"
PICTURE = "shared-examples.png"
RUN_FILES = (MANIFEST, *LOGS, PICTURE, CHECKPOINT, MODEL, SUMMARY)
SWEEP = "sweep.json"
TAIL_BYTES = 1 << 18


def read_versioned(path: Path, what: str) -> dict[str, Any]:
    """A JSON object with a format version that this release reads. Empty if there is no file."""
    if not path.is_file():
        return {}
    try:
        content = json.loads(path.read_bytes())
        newer = content["format_version"] > FORMAT_VERSION
    except ValueError, KeyError, TypeError:
        raise InputError(f"{path}: is not {what}") from None
    if newer:
        raise InputError(f"{path}: was written by a newer fedrobust; upgrade to open it")
    return content


def sweep_index(folder: Path) -> dict[str, Any]:
    """Empty if no sweep has started here."""
    return read_versioned(folder / SWEEP, "the index of a fedrobust sweep")


class RunFiles:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()

    def summary(self) -> dict[str, Any]:
        """Empty if no run has started here."""
        return read_versioned(self.path / SUMMARY, "the summary of a fedrobust run")

    def has_ended(self, rounds: int) -> bool:
        """Whether a run of this many rounds would have nothing to add."""
        summary = self.summary()
        status, done = summary.get("status"), summary.get("rounds_completed", 0)
        return done <= rounds if status == "diverged" else (status, done) == ("completed", rounds)

    def rows(self, name: str) -> list[dict[str, Any]]:
        """A last line that a crash cut short has no line end, and is left out."""
        path = self.path / name
        lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
        try:
            return json.loads(b"[" + b",".join(lines) + b"]")
        except ValueError as error:
            raise InputError(f"{path}: is damaged ({error})") from None

    def latest_metrics(self) -> dict[str, Any] | None:
        with suppress(OSError, IndexError, ValueError), (self.path / METRICS).open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - TAIL_BYTES))
            return json.loads(file.read().split(b"\n")[-2])
        return None
