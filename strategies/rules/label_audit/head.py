"""The model's last dense layer: its columns in an update, and what it sees of the public set."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from fedrobust.core.models.layout import Entry
from fedrobust.core.runtime.errors import InputError
from strategies.rules.base import Context, PublicSet

MAX_CLASSES = 32
MIN_PER_CLASS = 2
NO_HEAD = (
    "model: label-audit needs a model whose output is that of its last trainable nn.Linear, "
    "with a logit for each class and no parametrisation"
)


class Reading(NamedTuple):
    """For each public sample: the last layer's input, the predicted shares, and the class."""

    features: np.ndarray
    predictions: np.ndarray
    labels: np.ndarray


class Head(NamedTuple):
    """A bias counts as the weight of one more feature, which is always 1."""

    weight: Entry
    biased: bool

    @classmethod
    def of(cls, context: Context) -> Head:
        weight = context.last_layer
        if weight is None or context.layout is None:
            raise InputError(NO_HEAD)
        bias = weight.name.removesuffix("weight") + "bias"
        return cls(weight, any(entry.name == bias for entry in context.layout.parameters))

    @property
    def classes(self) -> int:
        return self.weight.shape[0]

    def columns(self, updates: Tensor) -> Tensor:
        return updates[:, self.weight.start : self.weight.stop + self.biased * self.classes]

    def matrices(self, columns: np.ndarray) -> np.ndarray:
        """Each row of `columns` as classes x features."""
        parts = np.split(columns, [self.weight.stop - self.weight.start], 1)
        return np.dstack([part.reshape(len(part), self.classes, -1) for part in parts if part.size])

    @torch.no_grad()
    def read(self, public: PublicSet, weights: Tensor) -> Reading:
        network, samples = public
        layer = network.module.get_submodule(self.weight.name.rpartition(".")[0])
        seen: list[tuple[Tensor, Tensor]] = []
        with layer.register_forward_hook(lambda _, args, out: seen.append((args[0], out.clone()))):
            parts, reference = samples.chunks(network.samples_per_pass), network.reference
            logits = torch.cat([reference.logits(weights, part.inputs) for part in parts])
        if not (isinstance(layer, nn.Linear) and seen):
            raise InputError(NO_HEAD)
        features, outputs = map(torch.cat, zip(*seen, strict=True))
        predictions, outputs = logits.softmax(-1), outputs.to(logits)
        if outputs.shape != logits.shape or not torch.allclose(
            outputs.softmax(-1), predictions, atol=1e-4, equal_nan=True
        ):
            raise InputError(NO_HEAD)
        labels = samples.labels.cpu().numpy()
        self._require_enough(labels)
        features = nn.functional.pad(features, (0, int(self.biased)), value=1)
        return Reading(features.double().cpu().numpy(), predictions.double().cpu().numpy(), labels)

    def _require_enough(self, labels: np.ndarray) -> None:
        if self.classes > MAX_CLASSES:
            raise InputError(
                f"strategy.aggregator: label-audit takes at most {MAX_CLASSES} classes, "
                f"and the model has {self.classes}"
            )
        if (rarest := np.bincount(labels, minlength=self.classes).min()) < MIN_PER_CLASS:
            raise InputError(
                f"data.public_per_class: label-audit needs {MIN_PER_CLASS} or more public samples "
                f"of each class, and the rarest has {rarest}"
            )
