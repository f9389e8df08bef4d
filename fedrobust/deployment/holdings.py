"""The samples that one party holds, with the whole run's order of classes and of columns."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedrobust.core.data.files import naming, read_parts
from fedrobust.core.data.files.assembly import Parts, number_among
from fedrobust.core.data.samples import Samples
from fedrobust.manifest.data import DataSettings


class Holding(NamedTuple):
    """The file at `path`: its only part, or its training and its test part."""

    path: Path
    parts: Parts

    @classmethod
    def read(
        cls,
        path: Path,
        data: DataSettings,
        label: str | None,
        ignore: Sequence[str],
        test_only: bool = False,
    ) -> Holding:
        size = data.image_size if path.is_dir() else None
        with naming(path):
            parts = read_parts(
                path,
                label=label,
                ignore=ignore,
                image_size=size,
                shape=data.shape,
                test_only=test_only,
            )
        return cls(path, parts)

    def samples(self, data: DataSettings) -> list[Samples]:
        with naming(self.path):
            parts = self.parts.with_columns(data.columns) if data.columns else self.parts
            data.require_shape(parts.inputs[0].shape[1:])
            return [
                Samples.from_arrays(inputs, number_among(labels, data.class_names))
                for inputs, labels in zip(parts.inputs, parts.labels, strict=True)
            ]


def no_samples(data: DataSettings) -> Samples:
    return Samples.from_arrays(np.zeros((0, *(data.shape or ())), np.float32), np.zeros(0))
