"""A decoded copy of a named data set. Importing the library that decodes it takes seconds."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from fedrobust.core.data.samples import Dataset, Samples

PARTS = ("train", "test")


def read_decoded(path: Path) -> Dataset | None:
    """None unless the copy is whole, and the files that it came from are unchanged."""
    with suppress(OSError, SafetensorError, ValueError), safe_open(path, "pt") as file:
        facts = json.loads(file.metadata()["facts"])
        if _stamps(facts["sources"]) == facts["stamps"]:
            train, test = (
                Samples(*(file.get_tensor(f"{part}.{key}").clone() for key in ("stored", "labels")))
                for part in PARTS
            )
            dataset = Dataset(train, test, tuple(facts["classes"]))
            return dataset if dataset.checksum == facts["checksum"] else None
    return None


def keep_decoded(path: Path, dataset: Dataset, sources: Sequence[Path]) -> None:
    """Does nothing where it cannot write."""
    tensors = {
        f"{part}.{key}": tensor.contiguous()
        for part in PARTS
        for key, tensor in vars(getattr(dataset, part)).items()
    }
    draft, names = path.with_suffix(f".{os.getpid()}"), list(map(str, sources))
    with suppress(OSError, SafetensorError):
        facts = {
            "classes": dataset.classes,
            "checksum": dataset.checksum,
            "sources": names,
            "stamps": _stamps(names),
        }
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            save_file(tensors, draft, {"facts": json.dumps(facts)})
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def _stamps(sources: Sequence[str]) -> list[list[int]]:
    return [[found.st_size, found.st_mtime_ns] for found in map(os.stat, sources)]
