"""Test scores as counts, which the sites report and the server adds up."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from fedrobust.core.exchange import Arrays
from fedrobust.federation.definition import Definition
from fedrobust.federation.scorer import Scorer
from fedrobust.metrics.scores import attack_subset
from strategies.rules.fedavg import capped_sizes


def blank_report(run: Definition) -> Arrays:
    """`right` of `tried` samples: for each class, each evasion attack, and the attack's goal."""
    width = len(run.classes) + len(run.manifest.evaluation.attacks) + 1
    counts = np.zeros(width, np.int64)
    return {"right": counts, "tried": counts, "loss": np.zeros(1, np.float32)}


def report(site: Definition, scorer: Scorer, weights: Tensor) -> Arrays:
    if not (test := scorer.test):
        return blank_report(site)
    row, settings = scorer(weights), site.manifest.evaluation
    shares = [*row["class_accuracy"], *row["robust_accuracy"].values(), row.get("attack_success")]
    tried = [
        *test.labels.bincount(minlength=len(site.classes)).tolist(),
        *[len(attack_subset(test, settings.attack_samples))] * len(settings.attacks),
        len(scorer.attack_goal or ()),
    ]
    right = [round((share or 0) * count) for share, count in zip(shares, tried, strict=True)]
    return {
        "right": np.array(right, np.int64),
        "tried": np.array(tried, np.int64),
        "loss": np.array([row["loss"]], np.float32),
    }


def is_usable(server: Definition, report: Mapping[str, Tensor]) -> bool:
    right, tried = report["right"], report["tried"]
    possible = ((right >= 0) & (right <= tried)).all() and not report["loss"] < 0
    return bool(possible and tried[: len(server.classes)].any())


def combined(
    server: Definition, reports: Sequence[Mapping[str, Tensor]], targeted: bool
) -> dict[str, Any]:
    """Scores over all the sites' samples. A site's weight is capped, as in `fedavg`."""
    right, tried, losses = (
        np.array([each[key].tolist() for each in reports], float)
        for key in ("right", "tried", "loss")
    )
    classes, labels = len(server.classes), list(server.manifest.evaluation.attacks)
    for columns in (slice(classes), *(slice(at, at + 1) for at in range(classes, len(tried[0])))):
        sizes = tried[:, columns].sum(1)
        held = sizes > 0
        scale = np.array(capped_sizes(sizes[held].tolist())) / sizes[held]
        right[held, columns] *= scale[:, None]
        tried[held, columns] *= scale[:, None]
    totals = zip(right.sum(0).tolist(), tried.sum(0).tolist(), strict=True)
    shares = [hits / count if count else None for hits, count in totals]
    sizes = tried[:, :classes].sum(1)
    row = {
        "accuracy": float(right[:, :classes].sum() / sizes.sum()),
        "loss": _loss(losses[:, 0], sizes),
        "class_accuracy": shares[:classes],
        "robust_accuracy": {label: shares[at] or 0.0 for at, label in enumerate(labels, classes)},
        "sites_evaluated": len(reports),
    }
    return row | {"attack_success": shares[-1]} if targeted else row


def _loss(losses: np.ndarray, sizes: np.ndarray) -> float:
    """A loss that is not finite ends the run, so it takes more than half of the sites."""
    finite = np.isfinite(losses)
    if 2 * finite.sum() < len(losses):
        return math.nan
    return float(np.average(losses[finite], weights=sizes[finite]))
