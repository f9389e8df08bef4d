"""The tables of a report, apart from how they are typeset."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean, stdev
from typing import NamedTuple

from fedrobust.reporting.contest import Standings
from fedrobust.reporting.grid import Grid, Labels
from fedrobust.reporting.label_errors import audits, label_errors
from fedrobust.reporting.published import Comparison
from fedrobust.reporting.run import Run
from fedrobust.reporting.scores import (
    ACCURACY,
    ATTACK_SUCCESS,
    BEST_ACCURACY,
    Score,
    robust_scores,
    values,
)
from fedrobust.reporting.words import capitalised, counted, hundredths, listed

DIVERGED = "†"
ABSENT = "\N{EN DASH}"
MOST_ACROSS = 8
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
    scores = [ACCURACY, *robust_scores(grid.runs), ATTACK_SUCCESS]
    ordered = {score: results[score] for score in scores if score in results}
    together = len(ordered) * len(grid.conditions) <= MOST_ACROSS
    groups = [ordered] if together else [{score: each} for score, each in ordered.items()]
    tables = [
        *_ranking(grid, next(iter(results.values()))),
        *(_scores(grid, group) for group in groups),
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


def _note(rows: list[list[Cell]], stubs: int, *opening: str) -> str:
    """Explains the marks that the table has, and no others."""
    cells = [cell for row in rows for cell in row[stubs:]]
    marks = {
        "±": "Mean ± standard deviation over seeds.",
        DIVERGED: f"{DIVERGED} Includes a diverged run, which gets the worst possible score.",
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
            columns["conditions won"] = str(
                len(set(wins.get(defence, [])) & set(overall.conditions))
            )
        best = overall.decided and place == 0
        rows.append([Cell(text, best) for text in columns.values()])
    scope = f"{counted(len(overall.conditions), 'condition')} and "
    scope += counted(len(overall.seeds), "seed")
    note = _note(rows, 1, f"Over the {scope} that all of them finished.")
    yield Table("ranking", f"Defences ranked by {score.title} (%)", note, list(columns), rows)


def _scores(grid: Grid, results: Mapping[Score, Standings]) -> Table:
    """The longer of the defences and the conditions run down the page."""

    def cell(defence: Labels, condition: Labels, score: Score) -> Cell:
        contest = results[score].by_condition.get(condition)
        best = contest.leaders if contest and contest.leaders != contest.defences else []
        return Cell(_over_seeds(score, grid.cell(defence, condition)), defence in best)

    def applies(condition: Labels, score: Score) -> bool:
        runs = grid.runs_of(grid.defences, [condition])
        return bool(values(score, runs)) or not any(run.status == "completed" for run in runs)

    def heading(condition: Labels, score: Score) -> str:
        clean = score == ACCURACY and set(results) != {ACCURACY, ATTACK_SUCCESS}
        name, kind = grid.condition_name(condition), "clean" if clean else score.label
        return ": ".join(filter(None, [name, kind])) if len(results) > 1 else name or score.title

    defences = grid.defences
    cases = [(each, score) for each in grid.conditions for score in results if applies(each, score)]
    if len(results) > 1 or not grid.condition_axes or len(defences) > max(len(cases), MOST_ACROSS):
        stubs, across = ["defence"], [heading(*case) for case in cases]
        rows = [[Cell(grid.defence_name(d)), *(cell(d, *case) for case in cases)] for d in defences]
    else:
        stubs = [grid.axis_name(axis) for axis in grid.condition_axes]
        across = [grid.defence_name(defence) for defence in defences]
        rows = [[*map(Cell, c), *(cell(d, c, score) for d in defences)] for c, score in cases]
    first, standings = next(iter(results.items()))
    notes = []
    if any(each.best for row in rows for each in row):
        validated = any(each.validation is not None for each in standings.by_condition.values())
        data = "validation" if validated else "test"
        notes.append(f"Bold: the best on {data} data, over the seeds that the defences share.")
    if ATTACK_SUCCESS in results:
        notes.append("Attack success is always judged on test data, and lower is better.")
    if grid.baselines:
        notes.append(f"Not ranked, as it has no attack: {grid.names(grid.baselines)}.")
    title = f"Final test {'scores' if len(results) > 1 else first.title} (%)"
    note = _note(rows, len(stubs), *notes)
    return Table(first.title, title, note, [*stubs, *across], rows if cases else [], len(stubs))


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
    note = _note(rows, 2, *notes)
    return Table("published", "Beside the published figures (%)", note, header, rows, 2)


def _label_errors(grid: Grid) -> Table:
    rows = [
        [Cell(text) for text in (setting, str(client), listed(errors, most=3)) if text]
        for setting, run in audits(grid)
        for client, errors in label_errors(run).items()
    ]
    header = [*(["run"] if grid.study.axes else []), "client", "labels"]
    note = "Classes that are mostly mislabelled, by an estimate; a small share may be noise."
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
