"""Which defence did best, on the conditions and seeds that all of them finished."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from fedrobust.reporting.grid import Grid, Labels
from fedrobust.reporting.scores import Score

CONFIDENCE = 0.95
# Scores are counts over one test set, so a few gaps can agree by chance.
LEAST_DEVIATION = 0.001
ROUNDING = 1e-12


class Gap(NamedTuple):
    """The winner's lead over a rival on test data, and half the width of its interval."""

    rival: Labels
    size: float
    margin: float | None

    @property
    def beyond_seeds(self) -> bool:
        return self.margin is not None and self.size > self.margin


@dataclass
class Contest:
    """The arrays are defence x condition x seed, with the best defence first."""

    score: Score
    defences: list[Labels]
    conditions: list[Labels]
    seeds: list[Labels]
    test: np.ndarray
    validation: np.ndarray | None
    diverged: np.ndarray

    @property
    def winner(self) -> Labels:
        return self.defences[0]

    @cached_property
    def leaders(self) -> list[Labels]:
        """The winner, and any that tie with it."""
        means = (self.test if self.validation is None else self.validation).mean((1, 2))
        level = abs(means - means[0]) < ROUNDING
        return [defence for defence, ties in zip(self.defences, level, strict=True) if ties]

    @property
    def decided(self) -> bool:
        return len(self.defences) > 1 and len(self.leaders) == 1

    @cached_property
    def gaps(self) -> list[Gap]:
        """Paired by seed, with Student's interval. The rival that came closest is first."""
        count = len(self.seeds)
        gaps = []
        for rival, scores in zip(self.defences[1:], self.test[1:], strict=True):
            leads = self.score.sign * (self.test[0] - scores).mean(0)
            margin = None
            if count > 1:
                error = max(leads.std(ddof=1), LEAST_DEVIATION) / count**0.5
                margin = float(stdtrit(count - 1, (1 + CONFIDENCE) / 2) * error)
            gaps.append(Gap(rival, float(leads.mean()), margin))
        return sorted(gaps, key=lambda gap: gap.size)

    @property
    def beyond_seeds(self) -> bool:
        return self.decided and all(gap.beyond_seeds for gap in self.gaps)


class Standings(NamedTuple):
    overall: Contest | None
    by_condition: dict[Labels, Contest]

    def wins(self) -> dict[Labels, list[Labels]]:
        """The conditions that each defence won outright, from the most wins down."""
        won: dict[Labels, list[Labels]] = {}
        for condition, each in self.by_condition.items():
            if each.decided:
                won.setdefault(each.winner, []).append(condition)
        return dict(sorted(won.items(), key=lambda item: -len(item[1])))


def standings(grid: Grid, score: Score) -> Standings:
    contests = {condition: contest(grid, score, [condition]) for condition in grid.trials}
    held = {condition: each for condition, each in contests.items() if each}
    return Standings(contest(grid, score, grid.trials), held)


def contest(grid: Grid, score: Score, conditions: Sequence[Labels]) -> Contest | None:
    finished = {
        defence: {
            (condition, seed)
            for condition in conditions
            for seed, run in grid.cells.get((defence, condition), {}).items()
            if score.of(run) is not None
        }
        for defence in grid.contestants
    }
    defences, shared = _largest_block(finished, least_rows=2)
    if not shared:
        return None
    by_seed = {seed: {place for place, own in shared if own == seed} for seed in grid.seeds}
    seeds, common = _largest_block(by_seed, least_rows=1)
    conditions = [condition for condition in conditions if condition in common]
    runs = [grid.cells[d, c][s] for d in defences for c in conditions for s in seeds]
    shape = len(defences), len(conditions), len(seeds)

    diverged = np.reshape([run.diverged for run in runs], shape)
    test = np.array([score.of(run) for run in runs], float).reshape(shape)
    held_out = np.array([score.on_validation.of(run) for run in runs], float).reshape(shape)
    validated = not np.isnan(held_out).any()
    merit = score.sign * (held_out if validated else test).mean((1, 2))
    order = np.argsort(-merit, kind="stable")
    return Contest(
        score,
        [defences[place] for place in order],
        conditions,
        seeds,
        test[order],
        held_out[order] if validated else None,
        diverged[order],
    )


def _largest_block[Row, Column](
    filled: Mapping[Row, set[Column]], least_rows: int
) -> tuple[list[Row], set[Column]]:
    """Rows that all have the same columns filled, covering as many cells as a greedy search can.

    It starts from each row in turn, and keeps adding the row that loses the fewest columns.
    """
    best: tuple[tuple[bool, int, int], list[Row], set[Column]] = ((False, 0, 0), [], set())
    for start in dict.fromkeys(frozenset(columns) for columns in filled.values()):
        columns = set(start)
        while columns:
            rows = [row for row, own in filled.items() if columns <= own]
            merit = len(rows) >= least_rows, len(rows) * len(columns), len(rows)
            if merit > best[0]:
                best = merit, rows, columns
            overlaps = (columns & own for own in filled.values() if not columns <= own)
            columns = max(overlaps, key=len, default=set())
    return best[1:]
