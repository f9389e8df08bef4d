"""From any format's inputs and labels to numbered classes and clients, and a test part."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import psutil
import torch

from fedrobust.core.config.settings import suggestion
from fedrobust.core.data.files.columns import column_order
from fedrobust.core.data.samples import Dataset, Samples, held_out_share
from fedrobust.core.runtime.errors import InputError

MAX_CLASSES = 10_000
NUMERAL = re.compile(r"[+-]?\d{1,40}([.,]\d+([eE][+-]\d\d)?)?")


class Parts(NamedTuple):
    """A file's samples as it has them: one part, or a training and a test part.

    `classes` is an order of the classes that the file states, as those of `fedrobust split` do.
    """

    inputs: Sequence[np.ndarray]
    labels: Sequence[Sequence[str]]
    clients: Sequence[str] | None = None
    classes: Sequence[str] = ()
    columns: Sequence[str] = ()

    def with_columns(self, wanted: Sequence[str]) -> Parts:
        """With its features in this order. Features without names are taken to be in it."""
        if not self.columns and self.inputs[0].shape[1:] != (len(wanted),):
            shape = list(self.inputs[0].shape[1:])
            raise ValueError(f"a sample has shape {shape}, but the run has {len(wanted)} columns")
        order = column_order(self.columns or wanted, wanted)
        if order == sorted(order):
            return self._replace(columns=wanted)
        return self._replace(inputs=[own[:, order] for own in self.inputs], columns=wanted)


@dataclass(frozen=True)
class UserData:
    """`owners` indexes `client_names` for each training sample."""

    dataset: Dataset
    owners: np.ndarray | None
    client_names: tuple[str, ...]

    def with_classes(self, classes: tuple[str, ...]) -> UserData:
        """Numbers the labels by their places in `classes`."""
        data = self.dataset
        places = torch.from_numpy(number_among(data.classes, classes))
        train, test = (Samples(own.stored, places[own.labels]) for own in (data.train, data.test))
        return replace(self, dataset=replace(data, train=train, test=test, classes=classes))

    def with_validation(self, share: float) -> UserData:
        """Holds out a share of each class of the training data, and of each named client's."""
        data, labels = self.dataset, self.dataset.train.labels.numpy()
        groups = labels if self.owners is None else self.owners * len(data.classes) + labels
        held_out = held_out_share(groups, share, "validation split")
        if not held_out.any():
            raise InputError(f"data.validation: {share:g} of each class is no sample; raise it")
        kept = np.flatnonzero(~held_out)
        validation = data.train[np.flatnonzero(held_out)]
        data = replace(data, train=data.train[kept], validation=validation)
        owners = None if self.owners is None else self.owners[kept]
        return replace(self, dataset=data, owners=owners)


def assemble(parts: Parts) -> UserData:
    """If there is no test part, one is held out."""
    inputs, labels, clients, _, columns = parts
    classes, numbers = number([label for part in labels for label in part])
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise ValueError(
            f"the number of classes is {len(classes)} (the first is {classes[0]!r}); "
            f"2 to {MAX_CLASSES} are supported"
        )
    client_names, owners = number(clients) if clients is not None else ((), None)
    train = Samples.from_arrays(inputs[0], numbers[: len(inputs[0])])
    if len(inputs) == 2:
        test = Samples.from_arrays(inputs[1], numbers[len(train) :])
    else:
        kept = _kept_for_training(numbers, classes, owners)
        train, test = train[np.flatnonzero(kept)], train[np.flatnonzero(~kept)]
        owners = None if owners is None else owners[kept]
    return UserData(Dataset(train, test, classes, None, tuple(columns)), owners, client_names)


def number(texts: Sequence[str]) -> tuple[tuple[str, ...], np.ndarray]:
    """The distinct names, integers first and in numeric order, and each text's index among them."""
    meanings = {text: meaning(text) for text in set(texts)}
    names = sorted(set(meanings.values()), key=lambda name: (isinstance(name, str), name))
    places = {name: place for place, name in enumerate(names)}
    return tuple(map(str, names)), np.array([places[meanings[text]] for text in texts], np.int64)


def number_among(texts: Sequence[str], classes: Sequence[str]) -> np.ndarray:
    names, numbers = number(texts)
    places = {name: place for place, name in enumerate(classes)}
    for name in names:
        if name not in places:
            hint = suggestion(name, classes[:30])
            raise InputError(f"the label {name!r:.60} is not among data.classes; {hint}")
    return np.array([places[name] for name in names], np.int64)[numbers]


def meaning(text: str) -> int | str:
    """`7`, `07` and `7.0` are one name, as are macOS's and others' spellings of an accent."""
    name = unicodedata.normalize("NFC", " ".join(text.split()))
    if NUMERAL.fullmatch(name) and (value := Decimal(name.replace(",", "."))) == int(value):
        return int(value)
    return name


def check_memory(size: int, fix: str) -> None:
    if size > psutil.virtual_memory().total / 2:
        raise ValueError(
            f"unpacks to {size / 1e9:.1f} GB, over half of this machine's memory; {fix}"
        )


def _kept_for_training(
    labels: np.ndarray, classes: tuple[str, ...], owners: np.ndarray | None
) -> np.ndarray:
    rows = Samples.from_arrays(np.arange(len(labels)), labels)
    kept = np.ones(len(labels), bool)
    kept[Dataset.with_held_out_test(rows, classes).test.stored.numpy()] = False
    if owners is not None:
        first_rows = np.unique(owners, return_index=True)[1]
        kept[first_rows[np.bincount(owners, kept) == 0]] = True
    if kept.all():
        group = "class" if owners is None else "class or a client"
        raise ValueError(f"has too few samples a {group} to hold out a test part")
    return kept
