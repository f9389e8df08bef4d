"""The figures that a study's runs allow. Each has a bounded number of panels."""

from collections.abc import Mapping

import matplotlib.style

from fedrobust.reporting.contest import Standings
from fedrobust.reporting.figures import clients, curves, trade_offs, winners
from fedrobust.reporting.figures.canvas import STYLE, Picture
from fedrobust.reporting.figures.palette import Palette
from fedrobust.reporting.grid import Grid
from fedrobust.reporting.scores import Score

__all__ = ["Picture", "pictures"]


def pictures(grid: Grid, results: Mapping[Score, Standings]) -> list[Picture]:
    lead = next(iter(results.values()))
    palette = Palette(grid, lead)
    with matplotlib.style.context(["default", STYLE]):
        return [
            *curves.learning_curves(grid, palette, list(results)),
            *winners.winner_map(grid, palette, lead),
            *trade_offs.worst_case(grid, palette),
            *trade_offs.clean_against_robust(grid, palette),
            *curves.diagnostics(grid, palette),
            *clients.label_confusion(grid),
            *clients.trust(grid, lead),
            *clients.class_split(grid),
        ]
