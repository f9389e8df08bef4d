"""The tables of a report, apart from how they are typeset."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean, stdev
from typing import NamedTuple

from fedrobust.reporting.contest import Standings
from fedrobust.reporting.grid import Grid, Labels
from fedrobust.reporting.label_errors import LEAST_SHARE, label_errors
from fedrobust.reporting.published import Comparison
from fedrobust.reporting.run import Run
from fedrobust.reporting.scores import ACCURACY, BEST_ACCURACY, Score, values
from fedrobust.reporting.words import capitalised, counted, hundredths, listed

DIVERGED = "†"
ABSENT = "\N{EN DASH}"
MOST_ACROSS = 7
MOST_RUNS_LISTED = 1000


class Cell(NamedTuple):
    text: str
    best: bool = False


class Table(NamedTuple):
    """The first `stubs` columns hold words, and the rest numbers."""

    name: str
    title: str
    note: str
    header: list[str]
    rows: list[list[Cell]]
    stubs: int = 1


def paper_tables(
    grid: Grid, results: Mapping[Score, Standings], published: Sequence[Comparison]
) -> list[Table]:
    tables = [
        *_ranking(grid, next(iter(results.values()))),
        *(_by_condition(grid, score, each) for score, each in results.items()),
        _published(published),
        _label_errors(grid),
    ]
    return [table for table in tables if table.rows]


def _spread(numbers: Sequence[float], diverged: bool) -> str:
    deviation = f" ± {hundredths(stdev(numbers))}" if len(numbers) > 1 else ""
    return f"{hundredths(fmean(numbers))}{deviation}{DIVERGED if diverged else ''}"


def _over_seeds(score: Score, runs: Sequence[Run]) -> str:
    scored = [run for run in runs if score.of(run) is not None]
    if not scored:
        return next((run.status for run in runs if run.status != "completed"), ABSENT)
    text = _spread(values(score, scored), any(run.diverged for run in scored))
    if all(run.diverged for run in scored):
        text = "diverged"
    return text if len(scored) == len(runs) else f"{text} ({len(scored)}/{len(runs)})"


def _note(score: Score, rows: list[list[Cell]], stubs: int, *opening: str) -> str:
    """Explains the marks that the table has, and no others."""
    cells = [cell for row in rows for cell in row[stubs:]]
    marks = {
        "±": "Mean ± standard deviation over seeds.",
        DIVERGED: f"{DIVERGED} Includes a diverged run, counted as {score.worst:.0%}.",
        "/": "(a/b) Only a of b seeds have finished.",
    }
    used = [text for mark, text in marks.items() if any(mark in cell.text for cell in cells)]
    return " ".join([*opening, *used])


def _ranking(grid: Grid, standings: Standings) -> Iterator[Table]:
    overall, wins = standings.overall, standings.wins()
    if overall is None or len(overall.defences) < 2:
        return
    score, rows = overall.score, []
    for place, defence in enumerate(overall.defences):
        test, diverged = overall.test[place], bool(overall.diverged[place].any())
        columns = {"defence": grid.defence_name(defence)}
        if overall.validation is not None:
            columns["validation"] = _spread(overall.validation[place].mean(0).tolist(), diverged)
        columns["test"] = _spread(test.mean(0).tolist(), diverged)
        if len(overall.conditions) > 1:
            columns["worst condition"] = hundredths(min(test.mean(1), key=lambda x: score.sign * x))
            columns["conditions won"] = str(len(wins.get(defence, [])))
        best = overall.decided and place == 0
        rows.append([Cell(text, best) for text in columns.values()])
    scope = f"{counted(len(overall.conditions), 'condition')} and "
    scope += counted(len(overall.seeds), "seed")
    note = _note(score, rows, 1, f"Over the {scope} that all of them finished.")
    yield Table("ranking", f"Defences ranked by {score.title} (%)", note, list(columns), rows)


def _by_condition(grid: Grid, score: Score, standings: Standings) -> Table:
    def cell(defence: Labels, condition: Labels) -> Cell:
        contest = standings.by_condition.get(condition)
        best = contest is not None and len(contest.leaders) < len(contest.defences)
        text = _over_seeds(score, grid.cell(defence, condition))
        return Cell(text, best and contest is not None and defence in contest.leaders)

    defences, conditions = grid.defences, grid.conditions
    if not grid.condition_axes or len(defences) > max(len(conditions), MOST_ACROSS):
        stubs = ["defence"]
        across = [grid.condition_name(condition) or score.title for condition in conditions]
        rows = [[Cell(grid.defence_name(d)), *(cell(d, c) for c in conditions)] for d in defences]
    else:
        stubs = [grid.axis_name(axis) for axis in grid.condition_axes]
        across = [grid.defence_name(defence) for defence in defences]
        rows = [[*map(Cell, c), *(cell(d, c) for d in defences)] for c in conditions]
    notes = []
    if any(each.best for row in rows for each in row):
        validated = any(each.validation is not None for each in standings.by_condition.values())
        data = "validation" if validated else "test"
        notes.append(f"Bold: the best on {data} data, over the seeds that the defences share.")
    if grid.baselines:
        notes.append(f"{listed(map(grid.defence_name, grid.baselines))}: no attack, not ranked.")
    note = _note(score, rows, len(stubs), *notes)
    title = f"Final test {score.title} (%)"
    return Table(score.title, title, note, [*stubs, *across], rows, len(stubs))


def _published(published: Sequence[Comparison]) -> Table:
    rows = []
    for each in published:
        difference = ABSENT if each.difference is None else f"{100 * each.difference:+z.2f}"
        numbers = _over_seeds(each.score, each.runs), hundredths(each.published), difference
        rows.append([Cell(text) for text in (each.cell, each.score.title, *numbers)])
    header = ["setting", "score", "ours", "published", "difference"]
    notes = ["The difference is ours less the published figure, in points."]
    if any(each.score == BEST_ACCURACY for each in published):
        notes.append("Best accuracy is that of the best evaluation, picked on test data.")
    note = _note(ACCURACY, rows, 2, *notes)
    return Table("published", "Beside the published figures (%)", note, header, rows, 2)


def _label_errors(grid: Grid) -> Table:
    rows = []
    for values_, run in grid.study.entries:
        setting = ", ".join(grid.described(axis, values_[axis.name]) for axis in grid.study.axes)
        for client, errors in label_errors(run).items():
            swaps = listed((f"{a} as {b} ({share:.0%})" for a, b, share in errors), most=10)
            rows.append([Cell(text) for text in (setting, str(client), swaps) if text])
    header = [*(["run"] if grid.study.axes else []), "client", "labels"]
    note = f"Estimated: each class of which {LEAST_SHARE:.0%} or more gets one wrong label."
    return Table("label errors", "Clients that seem to mislabel", note, header, rows, len(header))


def runs_table(grid: Grid, scores: Sequence[Score]) -> Table:
    """Runs that went wrong are the last to be cut from a long list."""
    axes, entries = grid.study.axes, grid.study.entries
    if len(entries) > MOST_RUNS_LISTED:
        entries = sorted(entries, key=lambda entry: not (entry.run.error or entry.run.diverged))
    rows = []
    for labels, run in entries[:MOST_RUNS_LISTED]:
        recorded = [score.recorded(run) if run.finished else None for score in scores]
        texts = [
            *labels.values(),
            f"{run.status}: {run.error}" if run.error else run.status,
            f"{run.rounds_completed:,}",
            *(ABSENT if value is None else hundredths(value) for value in recorded),
            f"{run.summary.get('seconds') or 0:,.1f}",
        ]
        rows.append([Cell(text) for text in texts])
    titles = [f"{score.title} (%)" for score in scores]
    header = [*map(grid.axis_name, axes), "status", "rounds", *titles, "seconds"]
    shown = f"{len(rows):,} of {len(entries):,} runs" if len(rows) < len(entries) else "every run"
    note = "results.csv has every run, with its folder. A diverged run shows its last scores."
    return Table("runs", capitalised(shown), note, header, rows, len(axes) + 1)
