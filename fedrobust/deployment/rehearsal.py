"""`fedrobust split`: a simulation's data as the files that each party would hold."""

import io
from pathlib import Path
from typing import Any

import numpy as np

from fedrobust.core.data.files.npz import CLASSES_KEY, COLUMNS_KEY, SHAPE_KEY
from fedrobust.core.data.samples import Dataset, Samples
from fedrobust.core.runtime.errors import InputError
from fedrobust.deployment.names import site_name
from fedrobust.manifest.building import split_data
from fedrobust.manifest.schema import Manifest
from fedrobust.storage.writing import replace_file, taken


def write_split(manifest: Manifest, source: str, folder: Path) -> list[Path]:
    """A site gets its client's samples in their order, and an even share of the test data."""
    data, split, public = split_data(manifest, source)
    files = {"test.npz": {"test": data.test}, "public.npz": {"train": data.train[public]}}
    for client, own in enumerate(split):
        share = data.test[client :: len(split)]
        files[f"{site_name(client)}.npz"] = {"train": data.train[own], "test": share}
    files = {name: parts for name, parts in files.items() if any(parts.values())}
    stated = {"shape": data.shape, "classes": data.classes, "columns": data.columns}
    described = manifest.data.model_copy(update=stated)
    paths = [folder / name for name in ("manifest.yaml", *files)]
    for path in paths:
        if path.exists():
            raise taken(folder, f"holds a {path.name} already")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, parts in files.items():
            replace_file(folder / name, _npz(parts, data))
        text = manifest.model_copy(update={"data": described}).text()
        replace_file(paths[0], text.encode())
    except BaseException as error:
        for path in filter(Path.is_file, paths):  # What is left would block the next try.
            path.unlink()
        if not isinstance(error, OSError):
            raise
        raise InputError(f"{error.filename or folder}: {error.strerror}") from None
    return paths


def _npz(parts: dict[str, Samples], data: Dataset) -> bytes:
    arrays: dict[str, Any] = {CLASSES_KEY: np.array(data.classes), SHAPE_KEY: np.array(data.shape)}
    if data.columns:
        arrays[COLUMNS_KEY] = np.array(data.columns)
    for part, samples in parts.items():
        if samples:
            arrays[f"x_{part}"] = samples.stored.numpy()
            arrays[f"y_{part}"] = arrays[CLASSES_KEY][samples.labels.numpy()]
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()
