"""Scores and diagnostics against rounds."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator

from fedrobust.reporting.figures.canvas import Picture, condition_canvas, left_out, thinned
from fedrobust.reporting.figures.palette import BASELINE, Look, Palette
from fedrobust.reporting.grid import Grid
from fedrobust.reporting.run import Run, lookup
from fedrobust.reporting.scores import ACCURACY, ATTACK_SUCCESS, Score
from fedrobust.reporting.words import capitalised
from fedrobust.storage.run_files import METRICS

MOST_PANELS = 18
MOST_MINOR_PANELS = 6
MARKS_A_LINE = 5
UNFINISHED = Look("unfinished", "#555555", line=":")
DIVERGED = Look("diverged", "#555555", "x", "")
TRAIN_LOSS = Score("training loss", ("train_loss",), higher_is_better=False)
DIAGNOSTICS = {
    "heterogeneity and disturbance": {
        "heterogeneity": "ξ, regular clients",
        "disturbance": "A, poisoned clients",
    },
    "gradient variance": {
        "variance_regular": "regular clients",
        "variance_poisoned": "poisoned clients",
    },
}


def learning_curves(grid: Grid, palette: Palette, scores: Sequence[Score]) -> Iterator[Picture]:
    yield from _by_defence(grid, palette, ACCURACY, MOST_PANELS)
    extras = [scores[0], TRAIN_LOSS] if scores[0] != ACCURACY else []
    if ATTACK_SUCCESS in scores:
        extras.append(ATTACK_SUCCESS)
    if all(ACCURACY.recorded(run) is None for run in grid.runs):
        extras.append(TRAIN_LOSS)
    for score in extras:
        yield from _by_defence(grid, palette, score, MOST_MINOR_PANELS)


def _by_defence(grid: Grid, palette: Palette, score: Score, most: int) -> Iterator[Picture]:
    def has_curve(run: Run) -> bool:
        return run.rounds_completed > 0 if score == TRAIN_LOSS else score.recorded(run) is not None

    started = [c for c in grid.trials if any(map(has_curve, grid.runs_of(grid.contestants, [c])))]
    if not (shown := thinned(started, most)):
        return
    canvas = condition_canvas(grid, shown)
    drawn: set[Look] = set()
    for panel, condition in zip(canvas.panels, shown, strict=True):
        cells = [(palette[each], grid.cell(each, condition)) for each in grid.contestants]
        cells.sort(key=lambda cell: cell[0] != palette.others)
        for turn, (look, runs) in enumerate([*cells, (BASELINE, grid.baseline(condition))]):
            drawn |= _draw_cell(panel, score, runs, look, turn / len(cells), look != palette.others)
        _round_axis(panel)
    if not drawn:
        return
    title = score.title if score == TRAIN_LOSS else f"test {score.title} (%)"
    canvas.label("round", title)
    looks = [*palette.ordered(drawn), *(look for look in (UNFINISHED, DIVERGED) if look in drawn)]
    canvas.legend([look.handle() for look in looks])
    yield canvas.picture(
        f"curves {score.title}",
        f"{capitalised(score.title)} against rounds",
        "Lines are means over the finished seeds, and bands their range." * (len(grid.seeds) > 1),
        "A cross marks where a run diverged." * (DIVERGED in drawn),
        palette.note,
        left_out(len(shown), len(started), "conditions"),
    )


def _draw_cell(
    panel: Axes, score: Score, runs: Sequence[Run], look: Look, phase: float, prominent: bool
) -> set[Look]:
    """Gives what the legend must explain. Unfinished runs stand in where none has finished."""
    finished = [run for run in runs if run.finished]
    rounds, table = _series(finished or runs, score.path)
    if not table.size:
        return set()
    drawn, scale = {look}, 1 if score == TRAIN_LOSS else 100
    for row, run in zip(table, finished, strict=False):
        if run.diverged and not np.isnan(row).all():
            last = np.flatnonzero(~np.isnan(row))[-1]
            cross = DIVERGED._replace(colour=look.colour)
            panel.plot(rounds[last], scale * row[last], **cross.style, markersize=6, zorder=3)
            drawn.add(DIVERGED)
            if score != TRAIN_LOSS:
                row[last + 1 :] = score.worst
    if not finished:
        look = look._replace(line=UNFINISHED.line)
        drawn.add(UNFINISHED)
    table *= scale
    step = max(1, len(rounds) // MARKS_A_LINE)
    marks = slice(int(phase * step), None, step) if prominent else slice(0)
    panel.plot(
        rounds, table.mean(0), **look.style, markevery=marks, linewidth=1.1 if prominent else 0.6
    )
    if len(table) > 1 and prominent:
        panel.fill_between(rounds, table.min(0), table.max(0), color=look.colour, alpha=0.15, lw=0)
    return drawn


def _series(runs: Sequence[Run], path: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Rounds, and a run x round table that is NaN outside the rounds that a run reached."""
    own = [
        {
            row["round"]: value
            for row in run.rows(METRICS)
            if (value := lookup(row, *path)) is not None
        }
        for run in runs
    ]
    rounds = np.array(sorted(set().union(*own)))
    table = np.full((len(runs), len(rounds)), np.nan)
    for row, points in zip(table, own, strict=True):
        if points:
            row[:] = np.interp(rounds, list(points), list(points.values()), np.nan, np.nan)
    return rounds, table


def _round_axis(panel: Axes) -> None:
    label_rounds(panel)
    panel.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    panel.grid(axis="y")


def label_rounds(panel: Axes) -> None:
    panel.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    panel.xaxis.set_major_formatter(EngFormatter(sep=""))


def diagnostics(grid: Grid, palette: Palette) -> Iterator[Picture]:
    """Along one defence's runs: these describe the data and the attack more than the defence."""
    if not any(run.setting("evaluation.diagnostics") for run in grid.study.sample):
        return
    measured = {
        (defence, condition): runs
        for defence in grid.contestants
        for condition in grid.trials
        if (runs := [run for run in grid.cell(defence, condition) if _has_diagnostics(run)])
    }
    if not measured:
        return
    defence = next(iter(measured))[0]
    conditions = [condition for own, condition in measured if own == defence]
    shown = thinned(conditions, 2 * MOST_MINOR_PANELS)
    for title, measures in DIAGNOSTICS.items():
        regular, poisoned = measures.values()
        looks = Look(regular, palette[defence].colour), Look(poisoned, "#555555", line="-.")
        canvas = condition_canvas(grid, shown)
        drawn = set()
        for panel, condition in zip(canvas.panels, shown, strict=True):
            runs = measured[defence, condition]
            for key, look in zip(measures, looks, strict=True):
                rounds, table = _series([run for run in runs if run.finished] or runs, [key])
                if table.size:
                    panel.plot(rounds, np.nanmean(table, 0), **look.style)
                    drawn.add(look)
            _round_axis(panel)
        canvas.panels[0].set_ylim(bottom=0)
        canvas.label("round", title)
        canvas.legend([look.handle() for look in looks if look in drawn or not drawn])
        yield canvas.picture(
            title,
            capitalised(title),
            f"The largest among the clients, while training with {grid.defence_name(defence)}.",
            "Means over seeds." * (len(grid.seeds) > 1),
            left_out(len(shown), len(conditions), "conditions"),
        )


def _has_diagnostics(run: Run) -> bool:
    return run.rounds_completed > 0 and bool(run.setting("evaluation.diagnostics"))
