"""`clients` and `strategies` are our packages, and ordinary names for a user's own files too."""

import sys
from importlib.util import find_spec
from pathlib import Path

from fedrobust.core.runtime.errors import InputError


def shadow_in(folder: Path, package: str) -> str | None:
    """The fault, if the folder has a module of this name that is not ours."""
    for path in (folder / f"{package}.py", folder / package / "__init__.py"):
        if path.is_file() and not _is_ours(path):
            return _fault(path, package)
    return None


def require_our_packages() -> None:
    for package in ("clients", "strategies"):
        spec = sys.modules[package].__spec__ if package in sys.modules else find_spec(package)
        if spec and spec.origin and not _is_ours(Path(spec.origin)):
            raise InputError(_fault(Path(spec.origin), package))


def _is_ours(path: Path) -> bool:
    """`flwr run` has a second copy of us in its bundle."""
    return path.name == "__init__.py" and (path.parents[1] / "fedrobust" / "__init__.py").exists()


def _fault(path: Path, package: str) -> str:
    own = path.parent if path.name == "__init__.py" else path
    return (
        f"{own}: has the name of fedrobust's own package `{package}`, and Python can import only "
        f"one of the two; rename it, for example to my_{own.name}"
    )
