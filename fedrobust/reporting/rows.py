"""A row for each run: `results.csv`, and the DataFrame."""

import csv
import io
import math
import re
from typing import Any

from fedrobust.reporting.run import Run, lookup
from fedrobust.reporting.scores import ACCURACY, ATTACK_SUCCESS, BEST_ACCURACY, robust_scores
from fedrobust.reporting.study import Study

FACTS = ("loss", "precision", "recall", "seconds", "replies_rejected", "rounds_skipped")
FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
NUMBER = re.compile(r"[-+]?[\d.]+(e[-+]?\d+)?")


def result_rows(study: Study) -> list[dict[str, Any]]:
    """An unfinished run has no scores, so that it cannot slip into a mean."""
    runs = study.runs
    tested = [ACCURACY, *robust_scores(runs)]
    optional = [*(score.on_validation for score in tested), ATTACK_SUCCESS]
    present = [score for score in optional if any(score.recorded(run) is not None for run in runs)]
    scores = [ACCURACY, BEST_ACCURACY, *tested[1:], *present]
    paths = [*(score.path for score in scores), *((fact,) for fact in FACTS)]
    rows = []
    for values, run in study.entries:
        own = {
            "status": run.status,
            "rounds_completed": run.rounds_completed,
            **{".".join(path): _final(run, path) for path in paths},
            "folder": run.folder,
            "error": run.error,
        }
        axes = {f"{name} (axis)" if name in own else name: label for name, label in values.items()}
        rows.append(axes | own)
    return rows


def _final(run: Run, path: tuple[str, ...]) -> float:
    value = lookup(run.summary, *path) if run.finished else None
    return math.nan if value is None else value


def csv_text(rows: list[dict[str, Any]]) -> str:
    text = io.StringIO()
    lines = [list(rows[0]), *(list(row.values()) for row in rows)]
    csv.writer(text).writerows([_inert(value) for value in line] for line in lines)
    return text.getvalue()


def _inert(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula; after an apostrophe it is text."""
    if isinstance(value, str):
        return f"'{value}" if FORMULA.match(value) and not NUMBER.fullmatch(value) else value
    return None if value is None or math.isnan(value) else value
