"""Loads the user's own code, named as `my_file.py:name` or `package.module:name`.

What runs is always what is on disk, and its checksums are of what runs.
"""

import hashlib
import importlib
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from importlib.util import cache_from_source
from itertools import accumulate
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import psutil

from fedrobust.core.config.sources import OUR_PACKAGES, Source, imported_names, own_sources
from fedrobust.core.runtime.shadowing import shadow_in

FILE_REFERENCE = re.compile(r"(?P<file>.+\.py):(?P<name>\w+)")
MODULE_REFERENCE = re.compile(r"(?P<module>\w+(\.\w+)*):(?P<name>\w+)")
STARTED = psutil.Process().create_time()


class Program(NamedTuple):
    """A named module, the user's own modules that it imports, and what it adds to the path."""

    module: ModuleType
    source: Source
    imports: dict[str, Source]
    folders: list[str]


_programs: dict[str, Program] = {}
_imported: dict[str, Source] = {}
_added_folders: list[str] = []
_permission: ContextVar[tuple[Mapping[str, str], str] | None] = ContextVar("code", default=None)


def short_name(reference: str) -> str:
    """It stays the same when the file moves."""
    return Path(reference).name


@contextmanager
def permitting(references: Iterable[str], advice: str = "") -> Iterator[None]:
    """For settings from elsewhere: they may name only this code, and get these copies of it."""
    token = _permission.set(({short_name(own): own for own in references}, advice))
    try:
        yield
    finally:
        _permission.reset(token)


def permitted(reference: str) -> str:
    if (permission := _permission.get()) is None:
        return reference
    copies, advice = permission
    if short_name(reference) not in copies:
        raise ValueError(f"names the code {reference!r:.100}{advice}")
    return copies[short_name(reference)]


def load_reference(reference: str) -> Any:
    reference = permitted(reference)
    try:
        module = _program(reference).module
    except Exception as error:
        raise ValueError(f"cannot load {reference}: {type(error).__name__}: {error}") from None
    name = reference.rpartition(":")[2]
    if not hasattr(module, name):
        raise ValueError(f"{module.__file__} defines no {name!r}")
    return getattr(module, name)


def file_checksum(reference: str) -> str:
    """Of the named file alone, as it was last loaded."""
    return _checksum(_programs[_place(reference)].source.text)


def code_checksums(reference: str) -> dict[str, str]:
    """Of each of its modules as it was last loaded, whatever their line ends."""
    _, source, imports, _ = _programs[_place(reference)]
    sources = {short_name(_place(reference)): source, **imports}
    return {name: _checksum(sources[name].text.replace(b"\r\n", b"\n")) for name in sorted(sources)}


def _place(reference: str) -> str:
    if match := FILE_REFERENCE.fullmatch(reference):
        return str(Path(match["file"]).expanduser().resolve())
    if match := MODULE_REFERENCE.fullmatch(reference):
        return match["module"]
    raise ValueError("expected my_file.py:name or package.module:name")


def _program(reference: str) -> Program:
    place = _place(reference)
    known = _programs.get(place)
    if known and all(source.is_current() for source in (known.source, *known.imports.values())):
        _forget_other_versions(known.imports)
    else:
        for source in known.imports.values() if known else ():
            _drop_outdated_bytecode(source.path)
        known = _programs[place] = _loaded(place, bool(FILE_REFERENCE.fullmatch(reference)))
    if _added_folders[: len(known.folders)] != known.folders:
        _put_last_on_path([*known.folders, *_added_folders])
    return known


def _loaded(place: str, is_file: bool) -> Program:
    """Other named files' folders and modules are hidden meanwhile, as they may share names."""
    from fedrobust.core.runtime.seeds import seeded_globals, stream  # Reports need no torch.

    source = Source.read(place) if is_file else None
    names, home = (imported_names(source), "") if source else ((place,), place.partition(".")[0])
    others, hidden = list(_added_folders), {}
    _put_last_on_path([str(source.path.parent)] if source else others)
    path = {*sys.path}.difference(_added_folders)
    try:
        importlib.invalidate_caches()
        imports = own_sources(names, home)
        if source:
            _require_no_shadow(source, imports)
        _forget_other_versions(imports)
        strangers = (_imported.keys() & sys.modules.keys()) - {*imports, "__main__"}
        hidden = {name: sys.modules.pop(name) for name in strangers}
        before = set(sys.modules)
        with seeded_globals(stream(0, "import")):
            module = _executed(source) if source else importlib.import_module(place)
        # Running it may have extended the path, or imported a module by a name that it computed.
        imports = own_sources([*names, *sys.modules.keys() - before], home) | imports
        _imported.update(imports)
        hidden = {name: own for name, own in hidden.items() if name not in imports}
    finally:
        for name, own in hidden.items():
            sys.modules.setdefault(name, own)
        _added_folders[:] = folders = [folder for folder in sys.path if folder not in path]
        _put_last_on_path([*folders, *others])
    if not (file := getattr(module, "__file__", None)):
        raise ValueError("it has no file, so no run could record its code; save it as one")
    return Program(module, source or Source.read(file), imports, folders)


def _executed(source: Source) -> ModuleType:
    """Under a name of its own, so that it cannot take the place of another module."""
    name = f"_fedrobust_user_{_checksum(bytes(source.path))}"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(source.path)
    exec(compile(source.text, source.path, "exec"), vars(module))
    return module


def _put_last_on_path(folders: Sequence[str]) -> None:
    """In place of those added before. Coming last, they shadow nothing."""
    own = [folder for folder in sys.path if folder not in _added_folders]
    _added_folders[:] = [folder for folder in dict.fromkeys(folders) if folder not in own]
    sys.path[:] = [*own, *_added_folders]


def _require_no_shadow(source: Source, imports: Mapping[str, Source]) -> None:
    names = {name for each in (source, *imports.values()) for name in imported_names(each)}
    for package in {name.partition(".")[0] for name in names}.intersection(OUR_PACKAGES):
        if fault := shadow_in(source.path.parent, package):
            raise ImportError(fault)


def _forget_other_versions(sources: Mapping[str, Source]) -> None:
    """Any module may hold on to an outdated one, so then all the user's are imported anew."""
    if not all(_is_as_imported(name, source) for name, source in sources.items()):
        for name in (_imported.keys() | sources.keys()) - {"__main__"}:
            for package in accumulate(name.split("."), "{}.{}".format):
                sys.modules.pop(package, None)
    for name, source in sources.items():
        if name not in sys.modules:
            _drop_outdated_bytecode(source.path)
    _imported.update(sources)


def _is_as_imported(name: str, source: Source) -> bool:
    if name in _imported:
        return _imported[name] == source
    if name not in sys.modules:
        return True
    same_file = getattr(sys.modules[name], "__file__", None) == str(source.path)
    return same_file and source.path.stat().st_mtime < STARTED


def _drop_outdated_bytecode(path: Path) -> None:
    """Python's own check misses an edit that keeps the length, within one second."""
    with suppress(OSError):
        if (cached := Path(cache_from_source(str(path)))).stat().st_mtime <= path.stat().st_mtime:
            cached.unlink()


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
