"""`fedrobust.evaluate`: attacks on a saved model."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fedrobust.core.evasion import Evasion
from fedrobust.core.runtime.errors import InputError, blaming
from fedrobust.core.runtime.tuning import tuned
from fedrobust.deployment.coordinator import Coordinator
from fedrobust.federation.experiment import Experiment
from fedrobust.metrics.scores import Classifier, attack_subset, robust_accuracy
from fedrobust.storage.identity import other_code, other_data
from fedrobust.storage.result import Result

Run = str | os.PathLike[str] | Result
AttackSettings = str | Mapping[str, Any]


def evaluate(
    run: Run,
    attacks: AttackSettings | Sequence[AttackSettings] = (),
    *,
    epsilons: Sequence[float | str] | None = None,
    source: Run | None = None,
    samples: int | None = None,
    device: str = "cpu",
) -> list[dict[str, Any]]:
    """A saved model's accuracy when clean, and then under each attack at each epsilon.

    Without `attacks` it takes the run's own, or else FGSM and PGD. With a `source` run, examples
    are made on that run's model. `samples` scores a fixed random part of the test data.
    """
    listed = [attacks] if isinstance(attacks, str | Mapping) else attacks
    return list(evaluations(run, listed, epsilons, source, samples, device))


def evaluations(
    run: Run,
    attacks: Sequence[AttackSettings],
    epsilons: Sequence[float | str] | None,
    source: Run | None,
    samples: int | None,
    device: str,
) -> Iterator[dict[str, Any]]:
    target = _opened(run)
    if samples is not None and samples < 1:
        raise InputError(f"samples: expected 1 or more, got {samples}")
    planned = _planned(target, attacks, epsilons)
    model = Classifier(*target.network(device))
    party = _party(target, device)
    recorded, inputs = target.summary["inputs"], party.identity.inputs
    if other_data(recorded, inputs):
        raise InputError(f"{target.folder}: its data has changed since the run")
    if cause := other_code(recorded, inputs, [k for k in inputs["code"] if "evaluation." in k]):
        raise InputError(f"{target.folder}: holds a run {cause}")
    definition, bounds = party.definition, party.definition.bounds
    definition.require_perturbable([party.scorer.test], black_box=source is not None)
    for _, attack in planned:
        attack.require(definition.network.shape, len(definition.classes), bounds)
    surrogate = None if source is None else _surrogate(_opened(source), target, device)
    test = attack_subset(party.scorer.test, samples)

    def row(label: str, attack: Evasion | None, accuracy: float | None) -> dict[str, Any]:
        epsilon, settings = (attack.epsilon, attack.resolved()) if attack else (0.0, None)
        scored = {"accuracy": accuracy, "samples": len(test)}
        return {"attack": label, "epsilon": epsilon, **scored, "settings": settings}

    yield row("clean", None, model.accuracy(test))
    for label, attack in planned:
        seed = target.manifest.seed
        with tuned(single_thread=False):
            accuracy = robust_accuracy(model, test, attack, seed, bounds, surrogate)
        yield row(label, attack, accuracy)


def read_epsilons(text: str) -> list[str]:
    values = re.split(r"[,;\s]+", text.strip("[] "))
    if re.search(r"(?<![\d./])0,\d+(?![\d./])", text):
        raise InputError(
            f"--epsilon {text}: a comma may be a decimal mark here; write 0.3, or 0, 3"
        )
    return values


def _party(run: Result, device: str) -> Experiment | Coordinator:
    if (files := run.summary["inputs"].get("deployed")) is None:
        return Experiment(run.manifest, device, str(run.folder))
    if not files["test"]:
        raise InputError(f"{run.folder}: its sites hold the test data; set evaluation.attacks")
    return Coordinator(run.manifest, device, str(run.folder), **files)


def _opened(run: Run) -> Result:
    return run if isinstance(run, Result) else Result(run)


def _planned(
    run: Result, attacks: Sequence[AttackSettings], epsilons: Sequence[float | str] | None
) -> list[tuple[str, Evasion]]:
    own = {label: attack.resolved() for label, attack in run.manifest.evaluation.attacks.items()}
    planned = []
    for given in attacks or own or ("fgsm", "pgd"):
        settings = given if isinstance(given, Mapping) else own.get(str(given), {"name": given})
        if not epsilons and "epsilon" not in settings:
            raise InputError("epsilon: is required, as in --epsilon 0.1,0.3")
        for epsilon in epsilons or [settings["epsilon"]]:
            attack = Evasion.parse({**settings, "epsilon": epsilon}, "attack")
            planned.append((given if isinstance(given, str) else attack.name, attack))
    return planned


def _surrogate(source: Result, target: Result, device: str) -> Classifier:
    for key in ("shape", "classes"):
        theirs, ours = source.summary["inputs"][key], target.summary["inputs"][key]
        if theirs != ours:
            raise InputError(f"{source.folder}: its data has {key} {theirs}, the target's {ours}")
    network, weights = source.network(device)
    with blaming(str(source.folder)):
        network.require_input_gradients()
    return Classifier(network, weights)
