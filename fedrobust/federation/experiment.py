"""The data, the model and the clients that a manifest describes."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from clients.adversarial import AdversarialTrainingClient
from clients.attacks.data import DataAttack, Victim
from clients.honest import ClientSetup, HonestClient
from clients.label_flipping import LabelFlippingClient
from fedrobust.core.data.samples import Samples
from fedrobust.core.evasion import GradientEvasion
from fedrobust.core.gradients.network import PIXEL_BOUNDS, Bounds
from fedrobust.core.runtime.errors import InputError, blaming
from fedrobust.core.runtime.seeds import seeded_if
from fedrobust.manifest.building import Dealt, build_network, class_counts, find_device, split_data
from fedrobust.manifest.schema import Manifest
from fedrobust.metrics.scores import Classifier, attack_subset, clean_scores, robust_accuracy
from fedrobust.storage.identity import (
    Identity,
    code_inputs,
    data_inputs,
    model_inputs,
    split_inputs,
)
from strategies.rules.base import PublicSet

MAX_PRODUCTS_FOR_ONE_THREAD = 20_000_000
MAX_WEIGHTS_FOR_ONE_THREAD = 1_000_000


class Experiment:
    """Everything that the server and any node can each derive from the manifest alone."""

    quorum = 0

    def __init__(self, manifest: Manifest, device: str = "cpu", source: str = "manifest") -> None:
        self.manifest, self.source = manifest, source
        self.device = find_device(device)
        loaded, self.split, self._public_indices = self._deal()
        dataset, self._pixels = loaded.dataset, loaded.pixels
        self.classes, self._data = dataset.classes, dataset
        if manifest.clients.training.augment and len(dataset.shape) != 3:
            raise InputError(f"{source}: clients.training.augment: needs images")
        self.network = build_network(
            manifest, dataset.shape, len(self.classes), self.device, source
        )
        self._code = code_inputs(manifest) | model_inputs(manifest, self.network.module)
        self.dataset = dataset.to(self.device)
        self.public = self.dataset.train[self._public_indices]
        self.bounds = self.checked_bounds() if manifest.perturbs_inputs else PIXEL_BOUNDS
        for label, evasion in manifest.evaluation.attacks.items():
            with blaming(source, f"evaluation.attacks.{label}"):
                evasion.require(dataset.shape, len(self.classes), self.bounds)
        with blaming(source):
            manifest.rule.require(PublicSet(self.network, self.public))
        if manifest.attack and manifest.attackers:
            with blaming(source, "attack"):
                manifest.attack.require(manifest.clients.count, manifest.clients.cohort_size)
        self.attack_goal = self._attack_goal()
        self._client_class = manifest.clients.client_class
        self.clients = self._clients()
        self._sizes = [client.size for client in self.clients]

    def _deal(self) -> Dealt:
        return split_data(self.manifest, self.source)

    @property
    def sizes(self) -> Mapping[int, float] | Sequence[float]:
        """Sample counts, by client id."""
        return self._sizes

    def scores(self, weights: Tensor) -> dict[str, Any]:
        model, data = Classifier(self.network, weights), self.dataset
        row = clean_scores(model, data.test)
        row["robust_accuracy"] = self._under_evasion(model, data.test)
        if data.validation:
            row["validation_accuracy"] = model.accuracy(data.validation)
            row["validation_robust_accuracy"] = self._under_evasion(model, data.validation)
        if self.attack_goal is not None:
            row["attack_success"] = model.accuracy(self.attack_goal)
        return row

    def _under_evasion(self, model: Classifier, samples: Samples) -> dict[str, float]:
        settings = self.manifest.evaluation
        attacked = attack_subset(samples, settings.attack_samples)
        return {
            label: robust_accuracy(model, attacked, attack, self.manifest.seed, self.bounds)
            for label, attack in settings.attacks.items()
        }

    @property
    def identity(self) -> Identity:
        return Identity(self.manifest, self.inputs)

    @cached_property
    def inputs(self) -> dict[str, Any]:
        """What a run depends on besides its settings."""
        return data_inputs(self._data) | split_inputs(self.split, self.class_counts()) | self._code

    @property
    def prefers_one_thread(self) -> bool:
        """Whether a round's operations are too small to share between threads.

        Idle ones would also spin on the cores where clients train side by side.
        """
        clients, width = self.manifest.clients, self.manifest.clients.training.batch_size
        network, cohort = self.network, clients.cohort_size
        if network.execution != "dense":
            small = network.layout.size < MAX_WEIGHTS_FOR_ONE_THREAD
            return bool(network.chain) and small and cohort > 1
        if width == "full" or self.manifest.evaluation.diagnostics:
            return False
        return cohort * width * network.layout.size < MAX_PRODUCTS_FOR_ONE_THREAD

    def checked_bounds(self) -> Bounds:
        """Clipping to bounds that the data breaks would change inputs by more than epsilon."""
        data = self.dataset
        low, high = bounds = self.manifest.data.bounds or PIXEL_BOUNDS
        if self._pixels and bounds == PIXEL_BOUNDS:
            return bounds
        if self.manifest.data.bounds is None and len(data.shape) != 3:
            raise InputError(
                f"{self.source}: data.bounds: evasion on features that are not pixels needs "
                "their lowest and highest possible value, such as [0, 1]"
            )
        for samples in filter(None, (data.train, data.test, data.validation)):
            extremes = Samples(torch.stack(samples.stored.aminmax()), samples.labels).inputs
            if extremes[0] < low or extremes[1] > high:
                raise InputError(
                    f"{self.source}: data.bounds: evasion keeps inputs within [{low:g}, {high:g}], "
                    f"but the data runs from {extremes[0]:g} to {extremes[1]:g}"
                )
        return bounds

    def class_counts(self) -> np.ndarray:
        return class_counts(self.dataset, self.split)

    def _attack_goal(self) -> Samples | None:
        if not isinstance(self.manifest.attack, DataAttack):
            return None
        victim = Victim(self.classes, partial(self.network.logits, self.network.initial_weights))
        own = not self.manifest.attack.is_built_in
        with blaming(self.source, "attack"), seeded_if(own, self.manifest.seed, "attack goal"):
            return self.manifest.attack.goal(self.dataset.test, victim)

    @cached_property
    def setup(self) -> ClientSetup:
        training, seed = self.manifest.clients.training, self.manifest.seed
        return ClientSetup(
            self.network, self.dataset.train, self.classes, training, seed, self.bounds
        )

    def _clients(self) -> list[HonestClient]:
        return [self._client(client, own) for client, own in enumerate(self.split)]

    def _client(self, client: int, indices: np.ndarray) -> HonestClient:
        attack = self.manifest.attack
        if isinstance(attack, DataAttack) and client in self.manifest.attackers:
            return LabelFlippingClient(client, indices, self.setup, attack)
        return self._honest(client, indices)

    def _honest(self, client: int, indices: np.ndarray) -> HonestClient:
        settings = self.manifest.clients
        if isinstance(adversary := settings.training.adversarial, GradientEvasion):
            return AdversarialTrainingClient(client, indices, self.setup, adversary)
        return self._client_class(client, indices, self.setup)

    def public_client(self) -> HonestClient:
        """Repeats the public set to an average client's size, so that it takes as many steps."""
        size = max(len(self.public), self._average_size())
        return self._honest(self.manifest.clients.count, np.resize(self._public_indices, size))

    def _average_size(self) -> int:
        return sum(self._sizes) // len(self._sizes)
