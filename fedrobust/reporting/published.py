"""A paper's numbers beside ours."""

from statistics import fmean
from typing import NamedTuple

from fedrobust.reporting.grid import Grid
from fedrobust.reporting.run import Run
from fedrobust.reporting.scores import ACCURACY, BEST_ACCURACY, Score, robust, values

PLAIN_SCORES = {score.key: score for score in (ACCURACY, BEST_ACCURACY)}


class Comparison(NamedTuple):
    cell: str
    score: Score
    runs: list[Run]
    published: float

    @property
    def difference(self) -> float | None:
        ours = values(self.score, self.runs)
        return fmean(ours) - self.published if ours else None


def comparisons(grid: Grid) -> list[Comparison]:
    """A number that names only some axes stands beside every cell that it matches."""
    matching: dict[tuple[str, str], set[int]] = {}
    for place, entry in enumerate(grid.study.entries):
        for pair in entry.values.items():
            matching.setdefault(pair, set()).add(place)
    everything = set(range(len(grid.study.entries)))
    found = []
    for wanted, scores in grid.study.published:
        places = everything.intersection(*(matching.get(pair, ()) for pair in wanted.items()))
        cells: dict[str, list[Run]] = {}
        for labels, run in (grid.study.entries[place] for place in sorted(places)):
            defence = tuple(labels[axis.name] for axis in grid.defence_axes)
            condition = tuple(labels[axis.name] for axis in grid.condition_axes)
            cells.setdefault(grid.cell_name(defence, condition), []).append(run)
        for cell, runs in cells.items():
            for name, number in scores.items():
                found.append(Comparison(cell, PLAIN_SCORES.get(name) or robust(name), runs, number))
    return found
