"""Scores a run's models on the test data that one party holds."""

from functools import partial
from typing import Any

from torch import Tensor

from clients.attacks.data import DataAttack, Victim
from fedrobust.core.data.samples import Samples
from fedrobust.core.runtime.errors import blaming
from fedrobust.core.runtime.seeds import seeded_if
from fedrobust.federation.definition import Definition
from fedrobust.metrics.scores import Classifier, attack_subset, clean_scores, robust_accuracy


class Scorer:
    def __init__(
        self, definition: Definition, test: Samples, validation: Samples | None = None
    ) -> None:
        self._definition, self.test, self._validation = definition, test, validation
        self.attack_goal: Samples | None = None
        manifest, network = definition.manifest, definition.network
        if isinstance(attack := manifest.attack, DataAttack):
            victim = Victim(definition.classes, partial(network.logits, network.initial_weights))
            seeded = seeded_if(not attack.is_built_in, manifest.seed, "goal", device=network.device)
            with blaming(definition.source, "attack"), seeded:
                self.attack_goal = attack.goal(test, victim)

    def __call__(self, weights: Tensor) -> dict[str, Any]:
        model = Classifier(self._definition.network, weights)
        row = clean_scores(model, self.test)
        row["robust_accuracy"] = self._under_evasion(model, self.test)
        if self._validation:
            row["validation_accuracy"] = model.accuracy(self._validation)
            row["validation_robust_accuracy"] = self._under_evasion(model, self._validation)
        if self.attack_goal is not None:
            row["attack_success"] = model.accuracy(self.attack_goal)
        return row

    def _under_evasion(self, model: Classifier, samples: Samples) -> dict[str, float]:
        manifest, bounds = self._definition.manifest, self._definition.bounds
        attacked = attack_subset(samples, manifest.evaluation.attack_samples)
        return {
            label: robust_accuracy(model, attacked, attack, manifest.seed, bounds)
            for label, attack in manifest.evaluation.attacks.items()
        }
