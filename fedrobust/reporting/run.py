"""One run, as a report sees it."""

from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from fedrobust.core.runtime.errors import InputError
from fedrobust.storage.run_files import MANIFEST, RunFiles

FINISHED = ("completed", "diverged")


def lookup(tree: Any, *path: str) -> Any:
    for key in path:
        tree = tree.get(key) if isinstance(tree, dict) else None
    return tree


class Run:
    """A damaged summary fails this run alone; other damage is noted in `faults`."""

    def __init__(self, root: Path, folder: str, error: str | None = None) -> None:
        self.folder = folder
        self.files = RunFiles(root / folder)
        self.faults: set[str] = set()
        try:
            self.summary = self.files.summary()
        except (InputError, OSError) as fault:
            self.summary, error = {}, str(fault)
        self.status: str = "failed" if error else self.summary.get("status", "pending")
        self.error: str | None = error or self.summary.get("error")
        self.rounds_completed: int = self.summary.get("rounds_completed", 0)

    @property
    def finished(self) -> bool:
        return self.status in FINISHED

    @property
    def diverged(self) -> bool:
        return self.status == "diverged"

    @cached_property
    def settings(self) -> dict[str, Any]:
        """Empty if the run has not started."""
        path = self.files.path / MANIFEST
        if not self.summary or (self.status != "completed" and not path.exists()):
            return {}
        try:
            settings = yaml.load(path.read_bytes(), yaml.CSafeLoader)
        except (OSError, yaml.YAMLError) as error:
            raise InputError(f"{path}: cannot be read ({error})") from None
        if not isinstance(settings, dict):
            raise InputError(f"{path}: is not the manifest of a fedrobust run")
        return settings

    def setting(self, key: str) -> Any:
        return lookup(self.settings, *key.split("."))

    @cached_property
    def attackers(self) -> list[int]:
        if (recorded := self.summary.get("attackers")) is not None:
            return recorded
        attack, clients = self.setting("attack"), self.setting("clients.count")
        if not attack:
            return []
        if attack["clients"] is not None:
            return sorted(attack["clients"])
        return list(range(clients - (1 if attack["count"] is None else attack["count"]), clients))

    @property
    def classes(self) -> list[str]:
        return self.summary["inputs"]["classes"]

    def rows(self, name: str) -> list[dict[str, Any]]:
        """Not kept: the logs of a large sweep would not fit in memory."""
        try:
            return self.files.rows(name) if self.summary else []
        except (InputError, OSError) as fault:
            self.faults.add(str(fault))
            return []
