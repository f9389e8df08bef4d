"""Finds the user's own files that a module imports, at any depth, without running any."""

import ast
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from importlib.machinery import ModuleSpec
from importlib.util import resolve_name
from pathlib import Path
from typing import NamedTuple

OUR_PACKAGES = ("fedrobust", "strategies", "clients")
LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
IMPORTING_CALLS = ("import_module", "__import__")


class Source(NamedTuple):
    path: Path
    text: bytes

    @classmethod
    def read(cls, path: str | Path) -> Source:
        return cls(Path(path), Path(path).read_bytes())

    def is_current(self) -> bool:
        return self.path.is_file() and self.path.read_bytes() == self.text


def own_sources(names: Iterable[str], home: str = "") -> dict[str, Source]:
    """These modules and all that they import, by name.

    An installed package counts as a library, and is left out, unless it is `home`.
    """
    found: dict[str, Source] = {}
    specs: dict[str, ModuleSpec | None] = {}
    waiting = list(names)
    while waiting:
        parts = waiting.pop().split(".")
        search = None
        for depth in range(1, len(parts) + 1):
            if (name := ".".join(parts[:depth])) not in specs:
                spec = specs[name] = _own_spec(name, search, home)
                if spec and spec.has_location and spec.origin:
                    found[name] = source = Source.read(spec.origin)
                    waiting += imported_names(source, spec.parent or "")
            if not (spec := specs[name]) or spec.submodule_search_locations is None:
                break
            search = list(spec.submodule_search_locations)
    return found


def _own_spec(name: str, search: list[str] | None, home: str) -> ModuleSpec | None:
    """Asks the finders, since `sys.modules` may hold another folder's module of this name."""
    if name in OUR_PACKAGES or name in sys.stdlib_module_names or not name:
        return None
    for finder in sys.meta_path:
        try:
            spec = finder.find_spec(name, search)
        except KeyError:  # A folder without `__init__.py` wants its parent imported first.
            spec = ModuleSpec(name, None, is_package=True)
            spec.submodule_search_locations = [
                str(Path(folder, name.rpartition(".")[2])) for folder in search or ()
            ]
        if spec:
            place = spec.origin or next(iter(spec.submodule_search_locations or ()), "")
            is_library = not LIBRARY_FOLDERS.isdisjoint(Path(place).parts)
            return None if is_library and name.partition(".")[0] != home else spec
    return None


@lru_cache(maxsize=1024)
def imported_names(source: Source, package: str = "") -> tuple[str, ...]:
    """Within functions too. A name may turn out to be a module's attribute, and no module."""
    names = []
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(source.text)):
            for name in _named_by(node):
                with suppress(ImportError):
                    names.append(resolve_name(name, package))
    return tuple(names)


def _named_by(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.Import(names=aliases):
            yield from (alias.name for alias in aliases)
        case ast.ImportFrom(module=module, names=aliases, level=level):
            parent = "." * level + (f"{module}." if module else "")
            yield from (parent + alias.name for alias in aliases)
        case ast.Call(
            func=ast.Name(id=call) | ast.Attribute(attr=call), args=[ast.Constant(str(name)), *_]
        ) if call in IMPORTING_CALLS:
            yield name
