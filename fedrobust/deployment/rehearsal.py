"""`fedrobust split`: a simulation's data as the files that each party would hold."""

import io
from pathlib import Path
from typing import Any

import numpy as np

from fedrobust.core.data.files.npz import CLASSES_KEY
from fedrobust.core.data.samples import Samples
from fedrobust.core.runtime.errors import InputError
from fedrobust.deployment.names import site_name
from fedrobust.manifest.building import split_data
from fedrobust.manifest.schema import Manifest
from fedrobust.storage.writing import replace_file, taken


def write_split(manifest: Manifest, source: str, folder: Path) -> list[Path]:
    """A site gets its client's samples in their order, and an even share of the test data."""
    loaded, split, public = split_data(manifest, source)
    data = loaded.dataset
    files = {"test.npz": {"test": data.test}, "public.npz": {"train": data.train[public]}}
    for client, own in enumerate(split):
        share = data.test[client :: len(split)]
        files[f"{site_name(client)}.npz"] = {"train": data.train[own], "test": share}
    files = {name: parts for name, parts in files.items() if any(parts.values())}
    described = manifest.data.model_copy(update={"shape": data.shape, "classes": data.classes})
    paths = [folder / name for name in ("manifest.yaml", *files)]
    for path in paths:
        if path.exists():
            raise taken(folder, f"holds a {path.name} already")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, parts in files.items():
            replace_file(folder / name, _npz(parts, data.classes))
        text = manifest.model_copy(update={"data": described}).text()
        replace_file(paths[0], text.encode())
    except OSError as error:
        raise InputError(f"{error.filename or folder}: {error.strerror}") from None
    return paths


def _npz(parts: dict[str, Samples], classes: tuple[str, ...]) -> bytes:
    arrays: dict[str, Any] = {CLASSES_KEY: np.array(classes)}
    for part, samples in parts.items():
        if samples:
            arrays[f"x_{part}"] = np.moveaxis(samples.stored.numpy(), 1, -1)
            arrays[f"y_{part}"] = arrays[CLASSES_KEY][samples.labels.numpy()]
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()
