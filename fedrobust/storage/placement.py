"""Which folder beneath a parent holds which run."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from fedrobust.core.runtime.errors import InputError
from fedrobust.manifest.loading import load_manifest
from fedrobust.manifest.schema import Manifest
from fedrobust.storage.run_files import MANIFEST, RunFiles

DIGEST_LENGTH = 8


class RunKey(NamedTuple):
    """Runs with one `identity` differ only in when they stop."""

    identity: str
    rounds: int

    @classmethod
    def of(cls, manifest: Manifest, inputs: Mapping[str, Any]) -> RunKey:
        facts = [manifest.identity(), inputs["data_checksum"], inputs["code_checksums"]]
        text = json.dumps(facts, sort_keys=True)
        return cls(hashlib.sha256(text.encode()).hexdigest(), manifest.rounds)

    @property
    def digest(self) -> str:
        return hashlib.sha256(repr(tuple(self)).encode()).hexdigest()[:DIGEST_LENGTH]


def stored_runs(folders: Iterable[Path]) -> dict[RunKey, Path]:
    """Known by content, since a release that adds a setting changes every digest."""
    stored = {}
    for folder in sorted(folders):
        with suppress(InputError, OSError, KeyError, yaml.YAMLError):
            inputs = RunFiles(folder).summary()["inputs"]
            settings = yaml.load((folder / MANIFEST).read_bytes(), yaml.CSafeLoader)
            stored[RunKey.of(load_manifest(settings), inputs)] = folder
    return stored


def place(stems: Mapping[RunKey, str], parent: Path) -> dict[RunKey, Path]:
    """Each run's folder: its own, one with its start that no other run needs, or a new one."""
    stored = stored_runs(parent.glob("*/"))
    places = {key: stored[key] for key in stems if key in stored}
    spare: dict[str, list[RunKey]] = defaultdict(list)
    for key in stored.keys() - stems.keys():
        spare[key.identity].append(key)
    used = set(stored.values())
    for key in sorted(stems.keys() - stored.keys()):
        if shorter := [other for other in spare[key.identity] if other.rounds < key.rounds]:
            spare[key.identity].remove(longest := max(shorter))
            places[key] = stored[longest]
            continue
        folder = parent / f"{stems[key]}-{key.digest}"
        while folder in used:
            folder = folder.with_name(f"{folder.name}+")
        used.add(places.setdefault(key, folder))
    return places
