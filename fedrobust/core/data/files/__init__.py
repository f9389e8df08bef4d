"""The user's own data: an `.npz` file, a folder of images by class, or a table."""

import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fedrobust.core.data.files.assembly import Parts, UserData, assemble
from fedrobust.core.data.files.image_folder import read_image_folder
from fedrobust.core.data.files.npz import read_npz
from fedrobust.core.data.files.table import read_table
from fedrobust.core.runtime.errors import InputError

__all__ = ["UserData", "load_user_data", "naming", "read_parts"]

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")


def load_user_data(path: Path, columns: Sequence[str] = (), **options: Any) -> UserData:
    """Read `path`, with the options of `read_parts`, and its features in the order of `columns`."""
    with naming(path):
        parts = read_parts(path, **options)
        return assemble(parts.with_columns(columns) if columns else parts)


def read_parts(
    path: Path,
    *,
    label: str | None = None,
    client: str | None = None,
    ignore: Sequence[str] = (),
    image_size: tuple[int, int] | None = None,
    shape: tuple[int, ...] | None = None,
    test_only: bool = False,
) -> Parts:
    """The options name a table's columns, the images' height and width, and a sample's shape.

    With `test_only` the caller wants just the last part, so an `.npz` file needs no other.
    """
    is_folder = stat.S_ISDIR(path.stat().st_mode)
    if image_size is not None and not is_folder:
        raise ValueError("data.image_size applies only to a folder of images; remove it")
    if not is_folder and path.suffix.lower() in TABLE_SUFFIXES:
        return read_table(path, label, client, ignore)
    if not is_folder and path.suffix.lower() != ".npz":
        raise ValueError(
            f"expected a folder of images, an .npz file or a table ({', '.join(TABLE_SUFFIXES)}"
            "); unpack an archive, or save a workbook as CSV UTF-8"
        )
    for key, value in (("label", label), ("client", client), ("ignore", ignore or None)):
        if value is not None:
            raise ValueError(f"data.{key} applies only to a table; remove it")
    return read_image_folder(path, image_size) if is_folder else read_npz(path, shape, test_only)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Turn a failure to read `path` into an `InputError` that names it."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{error.filename or path}: {error.strerror or error}") from None
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None
    except MemoryError:
        raise InputError(f"{path}: does not fit in memory") from None
