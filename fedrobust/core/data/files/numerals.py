"""Numbers as spreadsheets write them, with a decimal point or a decimal comma."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

# One string a row takes far less memory than one a cell. No table's text holds this.
JOINT = "\0"
BLOCK_ROWS = 500
TRUTHS = {"true": 1.0, "false": 0.0}
OTHER_MARK = {".": ",", ",": "."}
MARK_NAMES = {".": "point", ",": "comma"}
SPACERS = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
GRAMMARS = {
    mark: re.compile(
        rf"[+-]?(\d*|[1-9]\d{{0,2}}([{other}{SPACERS}]\d{{3}})+)([{mark}]\d*)?([eE][+-]?\d+)?"
    )
    for mark, other in OTHER_MARK.items()
}
TO_PYTHON = {mark: str.maketrans(mark, ".", other + SPACERS) for mark, other in OTHER_MARK.items()}

Locate = Callable[[int, int], str]


def read_numbers(rows: Sequence[str], width: int, delimiter: str, locate: Locate) -> np.ndarray:
    """Read rows of cells joined by `JOINT`. `locate` words a row and a column for a message."""
    mark, reason = _decimal_mark(rows, delimiter, locate)
    values = np.empty((len(rows), width), np.float32)
    for start in range(0, len(rows), BLOCK_ROWS):
        block = values[start : start + BLOCK_ROWS]
        with np.errstate(over="ignore"):
            block[:] = _read_block(rows[start : start + BLOCK_ROWS], width, mark)
        if not (finite := np.isfinite(block)).all():
            row, column = divmod(start * width + int(finite.argmin()), width)
            fault = _fault(rows[row].split(JOINT)[column].strip(), mark, reason)
            raise ValueError(f"{locate(row, column)}: {fault}")
    return values


def _read_block(rows: Sequence[str], width: int, mark: str) -> np.ndarray:
    """NaN marks a cell that is no number. Only columns that NumPy cannot read go cell by cell."""
    with suppress(ValueError):
        return _read_quickly(rows, mark)
    cells = JOINT.join(rows).split(JOINT)
    values = np.empty((len(rows), width))
    for column in range(width):
        try:
            values[:, column] = _read_quickly([JOINT.join(cells[column::width])], mark)
        except ValueError:
            values[:, column] = [_number(cell, mark) for cell in cells[column::width]]
    return values


def _read_quickly(rows: Sequence[str], mark: str) -> np.ndarray:
    # NumPy would skip an empty row, and take a thousands point for a decimal one.
    if any(OTHER_MARK[mark] in row or not row.strip() for row in rows):
        raise ValueError
    pointed = [row.replace(mark, ".") for row in rows]
    return np.loadtxt(pointed, delimiter=JOINT, comments=None, ndmin=2)


def _number(cell: str, mark: str) -> float:
    text = _plain(cell)
    try:
        if GRAMMARS[mark].fullmatch(text):
            return float(text.translate(TO_PYTHON[mark]))
    except ValueError:
        return np.nan
    return TRUTHS.get(text.lower(), np.nan)


def _plain(cell: str) -> str:
    return cell.strip().replace("\N{MINUS SIGN}", "-")


def _fault(cell: str, mark: str, reason: str) -> str:
    other = OTHER_MARK[mark]
    if not np.isnan(_number(cell, mark)):
        return f"{cell!r:.60} is too large for a 32-bit float; scale the column down"
    if not np.isnan(_number(cell, other)):
        return f"{cell!r} has a decimal {MARK_NAMES[other]}, but {reason}; use one throughout"
    fault = f"{cell!r:.60} is not a number; write one" if cell else "the cell is empty; fill it"
    return f"{fault}, delete the row, or list the column in data.ignore"


def _decimal_mark(rows: Sequence[str], delimiter: str, locate: Locate) -> tuple[str, str]:
    """The mark of the first number that reads only one way, and that number's place."""
    if delimiter == "," and not any("," in row for row in rows):
        return ".", ""
    doubt = None
    for index, row in enumerate(rows):
        if "." not in row and "," not in row:
            continue
        for column, cell in enumerate(map(_plain, row.split(JOINT))):
            marks = [mark for mark, grammar in GRAMMARS.items() if grammar.fullmatch(cell)]
            if len(marks) == 1:
                return marks[0], f"{locate(index, column)} has {cell!r}"
            if marks and not doubt and ("." in cell or "," in cell):
                doubt = locate(index, column), cell
    if doubt:
        place, cell = doubt
        thousands = re.sub("[.,]", "", cell)
        raise ValueError(
            f"{place}: {cell!r} may be a fraction or {thousands}, and no other number settles it; "
            f"write it as {cell}0, or save the table without thousands separators"
        )
    return ".", ""
