"""The samples that one party holds, numbered as the whole run numbers its classes."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedrobust.core.data.files import naming, read_parts
from fedrobust.core.data.files.assembly import number_among
from fedrobust.core.data.samples import Samples
from fedrobust.manifest.data import DataSettings


class Holding(NamedTuple):
    """One part of the file at `path`."""

    path: Path
    inputs: np.ndarray
    labels: Sequence[str]
    stated_classes: Sequence[str]

    def samples(self, data: DataSettings) -> Samples:
        with naming(self.path):
            data.require_shape(self.inputs.shape[1:])
            return Samples.from_arrays(self.inputs, number_among(self.labels, data.class_names))


def read_holdings(
    path: Path,
    data: DataSettings,
    label: str | None,
    ignore: Sequence[str],
    test_only: bool = False,
) -> list[Holding]:
    """The file's only part, or its training and its test part."""
    with naming(path):
        size = data.image_size if path.is_dir() else None
        parts = read_parts(path, label=label, ignore=ignore, image_size=size, test_only=test_only)
    pairs = zip(parts.inputs, parts.labels, strict=True)
    return [Holding(path, inputs, labels, parts.classes) for inputs, labels in pairs]


def no_samples(data: DataSettings) -> Samples:
    return Samples.from_arrays(np.zeros((0, *(data.shape or ())), np.float32), np.zeros(0))
