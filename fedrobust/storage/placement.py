"""Which folder beneath a parent holds which run."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fedrobust.core.runtime.errors import InputError
from fedrobust.storage.identity import Identity, Inputs, other_inputs
from fedrobust.storage.run_files import RunFiles


class _Stored(NamedTuple):
    rounds: int
    folder: Path
    inputs: Inputs


def place(
    runs: Sequence[Identity],
    stems: Sequence[str],
    parent: Path,
    pattern: str = "*/",
    continuing: bool = True,
) -> list[Path]:
    """Each run's folder: its own, one with its start that no other run needs, or a new one.

    Equal runs share one. Folders are known by content, since their names can change.
    """
    folders = sorted(parent.glob(pattern))
    stored = _stored_runs(folders, runs)
    starts = [
        [own for own in stored[run.settings_key] if not other_inputs(own.inputs, run.inputs)]
        for run in runs
    ]
    places = {
        run.digest: own.folder
        for run, candidates in zip(runs, starts, strict=True)
        for own in candidates
        if own.rounds == run.manifest.rounds
    }
    needed = set(places.values())
    occupied = needed | set(filter(_holds_results, folders))
    for index in sorted(range(len(runs)), key=lambda index: runs[index].manifest.rounds):
        if (digest := (run := runs[index]).digest) in places:
            continue
        spare = [own for own in starts[index] if continuing and own.folder not in needed]
        if shorter := [own[:2] for own in spare if own.rounds < run.manifest.rounds]:
            folder = max(shorter)[1]
        else:
            folder = parent / f"{stems[index]}-{digest}"
            while folder in occupied or folder in needed:
                folder = folder.with_name(f"{folder.name}+")
        needed.add(places.setdefault(digest, folder))
    return [places[run.digest] for run in runs]


def _stored_runs(folders: Iterable[Path], runs: Sequence[Identity]) -> dict[str, list[_Stored]]:
    """By their settings. A folder is read only as one of `runs` that names the same files."""
    readers: dict[Hashable, dict[Hashable, Identity]] = defaultdict(dict)
    for run in runs:
        references = tuple(run.manifest.references().values())
        readers[tuple(run.inputs["code_checksums"])][references] = run
    stored = defaultdict(list)
    for folder in folders:
        with suppress(InputError, OSError, LookupError, TypeError):
            inputs = (files := RunFiles(folder)).summary()["inputs"]
            for reader in readers[tuple(inputs["code_checksums"])].values():
                with suppress(InputError):
                    found = Identity(reader.read_as_ours(files), inputs)
                    stored[found.settings_key].append(
                        _Stored(found.manifest.rounds, folder, inputs)
                    )
    return stored


def _holds_results(folder: Path) -> bool:
    with suppress(InputError, OSError):
        return bool(RunFiles(folder).summary().get("rounds_completed"))
    return False
