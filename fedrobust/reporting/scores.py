"""What runs are compared on."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from fedrobust.reporting.run import Run, lookup


class Score(NamedTuple):
    title: str
    path: tuple[str, ...]
    higher_is_better: bool = True

    @property
    def key(self) -> str:
        return ".".join(self.path)

    @property
    def label(self) -> str:
        return self.title.removeprefix("accuracy under ")

    @property
    def worst(self) -> float:
        return 0.0 if self.higher_is_better else 1.0

    @property
    def sign(self) -> int:
        return 1 if self.higher_is_better else -1

    @property
    def on_validation(self) -> Score:
        first, *rest = self.path
        return self._replace(title=f"validation {self.title}", path=(f"validation_{first}", *rest))

    def recorded(self, run: Run) -> float | None:
        return lookup(run.summary, *self.path)

    def of(self, run: Run) -> float | None:
        """None for an unfinished run. A diverged one gets the worst score, to flatter nothing."""
        if not run.diverged:
            return self.recorded(run) if run.finished else None
        return None if self.recorded(run) is None else self.worst


ACCURACY = Score("accuracy", ("accuracy",))
BEST_ACCURACY = Score("best accuracy", ("best_accuracy",))
ATTACK_SUCCESS = Score("attack success", ("attack_success",), higher_is_better=False)


def robust(label: str) -> Score:
    return Score(f"accuracy under {label}", ("robust_accuracy", label))


def robust_scores(runs: Sequence[Run]) -> list[Score]:
    labels = (label for run in runs for label in run.summary.get("robust_accuracy") or {})
    return [robust(label) for label in dict.fromkeys(labels)]


def values(score: Score, runs: Sequence[Run]) -> list[float]:
    return [value for run in runs if (value := score.of(run)) is not None]


def contested_scores(runs: Sequence[Run]) -> list[Score]:
    """The one that leads a report comes first: the strongest evasion attack, if there is any."""
    evasions = [score for score in robust_scores(runs) if values(score, runs)]
    evasions.sort(key=lambda score: fmean(values(score, runs)))
    return [*evasions, ACCURACY, *([ATTACK_SUCCESS] if values(ATTACK_SUCCESS, runs) else [])]
