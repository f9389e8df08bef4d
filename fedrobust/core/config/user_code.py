"""Loads the user's own code, named as `my_file.py:name` or `package.module:name`."""

import hashlib
import importlib
import re
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

FILE_REFERENCE = re.compile(r"(?P<file>.+\.py):(?P<name>\w+)")
MODULE_REFERENCE = re.compile(r"(?P<module>\w+(\.\w+)*):(?P<name>\w+)")


def load_reference(reference: str) -> Any:
    try:
        module = _module(reference)
    except Exception as error:
        raise ValueError(f"cannot load {reference}: {type(error).__name__}: {error}") from None
    name = reference.rpartition(":")[2]
    if not hasattr(module, name):
        raise ValueError(f"{module.__file__} defines no {name!r}")
    return getattr(module, name)


def code_checksum(reference: str) -> str:
    """Of the named file alone, not of what it imports."""
    return _checksum(Path(_module(reference).__file__ or ""))


def _module(reference: str) -> ModuleType:
    if match := FILE_REFERENCE.fullmatch(reference):
        return _file_module(Path(match["file"]).expanduser().resolve())
    if match := MODULE_REFERENCE.fullmatch(reference):
        return importlib.import_module(match["module"])
    raise ValueError("expected my_file.py:name or package.module:name")


def _file_module(path: Path) -> ModuleType:
    """An edited file is a new module. Its folder comes last on the path, so it shadows nothing."""
    name = f"_fedrobust_user_{_checksum(path)}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    if name not in sys.modules:
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        try:
            # Not importlib, whose bytecode cache misses a same-length edit within one second.
            exec(compile(path.read_bytes(), path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _checksum(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16]
