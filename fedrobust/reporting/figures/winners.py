"""The winning defence over two swept keys."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.patches import Patch, Rectangle

from fedrobust.reporting.contest import Contest, Standings
from fedrobust.reporting.figures.canvas import Canvas, Picture, left_out, spread, thinned, wrapped
from fedrobust.reporting.figures.palette import Palette
from fedrobust.reporting.grid import Grid, Labels

MOST_PANELS = 4
MOST_ROWS = 12
MOST_COLUMNS = 8
TIE = "#ececec"


def winner_map(grid: Grid, palette: Palette, standings: Standings) -> Iterator[Picture]:
    contests = {key: each for key, each in standings.by_condition.items() if len(each.defences) > 1}
    tried = [set(labels) for labels in zip(*grid.trials, strict=True)]
    levels = [
        [label for label in axis.labels if label in labels]
        for axis, labels in zip(grid.condition_axes, tried, strict=True)
    ]
    varied = sorted(range(len(levels)), key=lambda place: -len(levels[place]))[:2]
    if not contests or sum(len(levels[place]) > 1 for place in varied) < 2:
        return
    down, across = varied
    rows, columns = spread(levels[down], MOST_ROWS), spread(levels[across], MOST_COLUMNS)

    def facet(condition: Labels) -> Labels:
        return tuple("" if place in varied else label for place, label in enumerate(condition))

    facets = thinned(list(dict.fromkeys(map(facet, contests))), MOST_PANELS)
    titles = [grid.condition_name(each, without=varied) for each in facets]
    size = 1.15 * len(columns), 0.42 * len(rows) + 0.2
    canvas = Canvas(titles, 2 if len(columns) <= 3 else 1, size)
    inches = (canvas.width - 0.9) / canvas.columns / len(columns)
    drawn = []
    for condition, contest in contests.items():
        if facet(condition) in facets and condition[down] in rows and condition[across] in columns:
            place = columns.index(condition[across]), rows.index(condition[down])
            name = grid.defence_name(contest.winner) if contest.decided else "tie"
            colour = palette[contest.winner].colour if contest.decided else TIE
            panel = canvas.panels[facets.index(facet(condition))]
            _draw_cell(panel, place, contest, wrapped(name, 1.15 * inches, 2), colour)
            drawn.append(contest)
    for panel in canvas.panels:
        panel.set_xticks(range(len(columns)), [wrapped(label, inches) for label in columns])
        panel.set_yticks(range(len(rows)), [wrapped(label, 1.2) for label in rows])
        panel.set(xlim=(-0.5, len(columns) - 0.5), ylim=(len(rows) - 0.5, -0.5), frame_on=False)
        panel.tick_params(length=0)
    canvas.label(*(grid.axis_name(grid.condition_axes[place]) for place in (across, down)))
    if any(map(_doubtful, drawn)):
        canvas.legend([Patch(fc="#eeeeee", ec="#555555", label="seeds could explain the win")])
    title = next(iter(contests.values())).score.title
    yield canvas.picture(
        "winners",
        "Which defence wins where",
        f"The winner, its final test {title} (%), and its lead over the closest rival in points.",
        "With one seed, small leads may be chance." * any(len(each.seeds) < 2 for each in drawn),
        "A blank has fewer than two finished defences." * (len(contests) < len(grid.trials)),
        "Some cells lack a defence that has no result there."
        * any(len(each.defences) < len(grid.contestants) for each in drawn),
        palette.note,
        left_out(len(drawn), len(contests), "conditions"),
    )


def _doubtful(contest: Contest) -> bool:
    return contest.decided and len(contest.seeds) > 1 and not contest.beyond_seeds


def _draw_cell(
    panel: Axes, place: tuple[int, int], contest: Contest, name: str, colour: str
) -> None:
    x, y = place
    fill = 1 - (1 - np.array(to_rgb(colour))) * (0.15 if _doubtful(contest) else 1)
    box = Rectangle((x - 0.48, y - 0.46), 0.96, 0.92, fc=tuple(fill), ec=colour, in_layout=False)
    panel.add_artist(box)
    lead = f" ({100 * contest.gaps[0].size:+z.1f})" if contest.decided else ""
    text = (
        "diverged"
        if contest.diverged.all()
        else f"{name}\n{100 * contest.test[0].mean():.1f}{lead}"
    )
    ink = "white" if fill @ (0.3, 0.59, 0.11) < 0.48 else "black"
    panel.text(x, y, text, ha="center", va="center", size=7, color=ink, in_layout=False)
