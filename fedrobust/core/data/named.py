"""The data sets that a manifest can name."""

import os
import pickle
from contextlib import suppress
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from filelock import FileLock
from platformdirs import user_cache_path

from fedrobust.core.config.settings import Component
from fedrobust.core.data.decoded import keep_decoded, read_decoded
from fedrobust.core.data.samples import Dataset, Samples
from fedrobust.core.runtime.errors import InputError

# torchvision checks an MNIST file's header with `assert`.
UNREADABLE = (OSError, EOFError, RuntimeError, ValueError, AssertionError, HTTPException)


def data_folder() -> Path:
    return Path(os.getenv("FEDROBUST_DATA") or user_cache_path("fedrobust")).expanduser().absolute()


class NamedData(Component):
    def load(self) -> Dataset:
        if not self.is_built_in:
            return self._decode()
        copy = data_folder() / "decoded" / f"{self.name}.safetensors"
        if (dataset := read_decoded(copy)) is None:
            dataset = self._decode()
            keep_decoded(copy, dataset, self._sources())
        return dataset

    def _decode(self) -> Dataset:
        raise NotImplementedError

    def _sources(self) -> list[Path]:
        """The files whose change would change the data."""
        return []


class Digits(NamedData):
    """scikit-learn's 1,797 handwritten digits, 8x8. Needs no download."""

    name = "digits"

    def _decode(self) -> Dataset:
        from sklearn.datasets import load_digits

        digits = load_digits()
        images = (digits.images[:, None] / 16).astype(np.float32)
        classes = tuple(map(str, digits.target_names))
        return Dataset.with_held_out_test(Samples.from_arrays(images, digits.target), classes)


@dataclass(frozen=True)
class Files:
    """Where torchvision gets a data set, and what it keeps."""

    url: str
    folder: Path
    archive_hashes: dict[str, str]
    unpacked: list[str]

    def advice(self) -> str:
        from torchvision.datasets.utils import check_md5

        # torchvision does not always unpack again over files that exist.
        if all(os.access(self.folder / name, os.R_OK) for name in self.unpacked):
            names = ", ".join(self.unpacked)
            return f"An unpacked file is damaged. Delete {names} in {self.folder}, and run again."
        damage = "".join(
            f"{self.folder / name} is incomplete or damaged. "
            for name, md5 in self.archive_hashes.items()
            if os.access(self.folder / name, os.R_OK) and not check_md5(self.folder / name, md5)
        )
        return (
            f"{damage}Put {', '.join(self.archive_hashes)} from {self.url} in {self.folder}, or "
            "set FEDROBUST_DATA to the folder that holds the data set."
        )


class TorchvisionData(NamedData):
    loader: ClassVar[str]

    def _sources(self) -> list[Path]:
        from torchvision import datasets

        files = self._files(getattr(datasets, self.loader), data_folder())
        return [files.folder / name for name in files.unpacked]

    def _decode(self) -> Dataset:
        from torchvision import datasets

        loader, root = getattr(datasets, self.loader), data_folder()
        # Only a download takes the lock, so a read-only data folder works.
        with suppress(*UNREADABLE):
            return self._open(loader, root, download=False)
        try:
            root.mkdir(parents=True, exist_ok=True)
            with FileLock(root / ".download.lock"):
                return self._open(loader, root, download=True)
        except UNREADABLE as error:
            raise InputError(
                f"could not read or download {self.name}. {self._files(loader, root).advice()} "
                f"The cause: {str(error).strip() or 'a malformed header'}"
            ) from None

    def _open(self, loader: Any, root: Path, download: bool) -> Dataset:
        train, test = loader(root, train=True, download=download), loader(root, train=False)
        for part in (train, test):
            if len(part.data) != len(part.targets):
                raise ValueError(f"{len(part.data)} images have {len(part.targets)} labels")
        return Dataset(self._samples(train), self._samples(test), self._classes(train))

    def _classes(self, part: Any) -> tuple[str, ...]:
        return tuple(part.classes)

    def _samples(self, part: Any) -> Samples:
        raise NotImplementedError

    def _files(self, loader: Any, root: Path) -> Files:
        raise NotImplementedError


class Mnist(TorchvisionData):
    """70,000 handwritten digits, 28x28 (LeCun and Cortes)."""

    name = "mnist"
    loader = "MNIST"

    def _samples(self, part: Any) -> Samples:
        return Samples(part.data[:, None], part.targets)

    def _files(self, loader: Any, root: Path) -> Files:
        hashes = dict(loader.resources)
        unpacked = [name.removesuffix(".gz") for name in hashes]
        return Files(loader.mirrors[0], root / self.loader / "raw", hashes, unpacked)


class FashionMnist(Mnist):
    """70,000 pictures of clothing, 28x28 (Zalando Research)."""

    name = "fashion-mnist"
    loader = "FashionMNIST"


class Cifar10(TorchvisionData):
    """60,000 colour pictures in 10 classes, 32x32 (Krizhevsky)."""

    name = "cifar10"
    loader = "CIFAR10"

    def _samples(self, part: Any) -> Samples:
        return Samples.from_arrays(part.data.transpose(0, 3, 1, 2), np.array(self._labels(part)))

    def _labels(self, part: Any) -> list[int]:
        return part.targets

    def _files(self, loader: Any, root: Path) -> Files:
        names = [name for name, _ in loader.train_list + loader.test_list]
        unpacked = [f"{loader.base_folder}/{name}" for name in (*names, loader.meta["filename"])]
        return Files(loader.url, root, {loader.filename: loader.tgz_md5}, unpacked)


class Cifar100(Cifar10):
    """60,000 colour pictures in 100 classes, 32x32 (Krizhevsky)."""

    name = "cifar100"
    loader = "CIFAR100"


class Cifar100Coarse(Cifar100):
    """CIFAR-100 with its 20 superclasses as labels."""

    name = "cifar100-coarse"

    def _labels(self, part: Any) -> list[int]:
        return self._verified_file(part, "train" if part.train else "test")["coarse_labels"]

    def _classes(self, part: Any) -> tuple[str, ...]:
        return tuple(self._verified_file(part, "meta")["coarse_label_names"])

    @staticmethod
    def _verified_file(part: Any, name: str) -> dict[str, Any]:
        """torchvision drops the coarse labels, but has just checked this file's published hash."""
        with Path(part.root, part.base_folder, name).open("rb") as file:
            return pickle.load(file, encoding="latin1")
