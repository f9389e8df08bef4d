"""What a rule has estimated of each client's labelling."""

from typing import NamedTuple

import numpy as np

from fedrobust.reporting.grid import Grid
from fedrobust.reporting.run import Run

LEAST_SHARE = 0.3


class LabelError(NamedTuple):
    true: str
    given: str
    share: float

    def __str__(self) -> str:
        return f"{self.true} as {self.given} ({self.share:.0%})"


def confusions(run: Run) -> dict[int, np.ndarray]:
    """By client: true class x given label, with NaN in the row of a class that it does not hold."""
    found = {}
    for client, shares in enumerate(run.summary.get("label_confusion") or []):
        if shares is not None:
            unknown = [None] * len(shares)
            matrix = np.array([row or unknown for row in shares], float)
            totals = matrix.sum(1, keepdims=True)
            found[client] = matrix / np.where(totals > 0, totals, np.nan)
    return found


def label_errors(run: Run) -> dict[int, list[LabelError]]:
    """The clients that seem to mislabel, and each one's errors from the largest share down."""
    found = {}
    for client, matrix in confusions(run).items():
        errors = [
            LabelError(run.classes[true], run.classes[given], matrix[true, given])
            for true, given in np.argwhere(matrix >= LEAST_SHARE)
            if true != given
        ]
        if errors:
            found[client] = sorted(errors, key=lambda error: -error.share)
    return found


def audits(grid: Grid) -> list[tuple[str, Run]]:
    """Each run that has estimates, after its setting in words, from the most suspects down."""
    settings = {
        run: ", ".join(grid.described(axis, values[axis.name]) for axis in grid.study.axes)
        for values, run in grid.study.entries
        if any(run.summary.get("label_confusion") or [])
    }
    return [
        (settings[run], run) for run in sorted(settings, key=lambda run: -len(label_errors(run)))
    ]
