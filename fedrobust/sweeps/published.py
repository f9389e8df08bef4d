"""Someone else's scores for a sweep's cells, which the report puts beside ours."""

import itertools
from pathlib import Path
from typing import Any

from fedrobust.core.config.values import read_number
from fedrobust.core.data.files.sheet import read_sheet
from fedrobust.core.runtime.errors import InputError
from fedrobust.manifest.sweep import Sweep


def published_rows(sweep: Sweep, folder: Path) -> list[dict[str, Any]]:
    """Columns named after axes pick the cells, and the rest are scores. A row may pick none."""
    if sweep.published is None:
        return []
    path = folder / Path(sweep.published).expanduser()
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            _, rows = read_sheet(file, lambda cells: any(c.strip() in sweep.axes for c in cells))
            header = [name.strip() for name in next(rows)[1]]
            if sweep.axes.keys().isdisjoint(header):
                raise ValueError(f"no column is named after an axis ({', '.join(sweep.axes)})")
            return [row for line, cells in rows for row in _cells(sweep, header, line, cells)]
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeError:
        raise InputError(f"{path}: is not UTF-8 text; save it as CSV UTF-8") from None
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None


def _cells(sweep: Sweep, header: list[str], line: int, cells: list[str]) -> list[dict[str, Any]]:
    if any(map(str.strip, cells[len(header) :])):
        raise ValueError(f"line {line}: has more cells than the header")
    given = {name: cell.strip() for name, cell in zip(header, cells, strict=False) if cell.strip()}
    labels = {
        axis: sweep.labels_matching(axis, cell) or sweep.labels_matching(axis, _pointed(cell))
        for axis, cell in given.items()
        if axis in sweep.axes
    }
    scores = {name: _score(given[name], name, line) for name in given if name not in labels}
    return [
        {"values": dict(zip(labels, choice, strict=True)), "scores": scores}
        for choice in itertools.product(*map(sorted, labels.values()))
    ]


def _score(cell: str, column: str, line: int) -> float:
    try:
        score = read_number(_pointed(cell).replace("%", "/100"))
    except ValueError:
        raise ValueError(f"line {line}: {column!r} is no axis, and {cell!r} no score") from None
    if not 0 <= score <= 1:
        raise ValueError(f"line {line}: {column}: expected 0 to 1, or a % sign; got {cell!r}")
    return score


def _pointed(cell: str) -> str:
    return cell.replace(",", ".")
