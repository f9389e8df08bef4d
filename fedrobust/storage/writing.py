"""Writing into an output folder so that a crash or a second process cannot damage it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from fedrobust.core.runtime.errors import DiskError, InputError


def taken(folder: Path, why: str) -> InputError:
    return InputError(f"{folder}: {why}; choose another output folder")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    lock = FileLock(folder / ".lock", blocking=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise taken(folder, "is in use by another run") from None
    except OSError as error:
        raise taken(folder, f"cannot be a run folder ({error.strerror})") from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def blaming_the_disk(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DiskError(f"{folder}: {error}; the last checkpoint is kept") from None


def replace_file(path: Path, content: bytes) -> None:
    """Readers, and whoever comes after a crash, find the old content or the new."""
    draft = path.with_name(f".{path.name}.draft")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
