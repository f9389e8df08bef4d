"""A table's header and rows, from text as spreadsheets save it."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from statistics import median_high
from typing import TextIO

MAX_LINE = 4_000_000
HEAD_LINES = 100
# Commas come last, since they may be decimal marks.
DELIMITERS = "\t;|,"

Row = tuple[int, list[str]]


def read_sheet(file: TextIO, has_label: Callable[[list[str]], bool]) -> tuple[str, Iterator[Row]]:
    """The delimiter, and the rows that hold something, with line numbers, from the header on."""
    lines = _lines(file)
    head = list(islice(lines, HEAD_LINES))
    delimiters = DELIMITERS
    if head and (stated := re.match(r'"?sep=([^"\r\n])', head[0], re.IGNORECASE)):
        delimiters, head[0] = stated[1], "\n"
    headers = {
        delimiter: header
        for delimiter in delimiters
        if (header := _header(head, delimiter, has_label))
    }
    if not headers:
        raise ValueError(
            f"no table starts in the first {HEAD_LINES} lines; expected a header and rows, with "
            "commas, semicolons or tabs between the label and the features"
        )
    delimiter = max(headers, key=lambda key: (has_label(headers[key][1]), -headers[key][0]))
    start = headers[delimiter][0]
    return delimiter, _rows(chain(head[start - 1 :], lines), delimiter, start)


def _lines(file: TextIO) -> Iterator[str]:
    while line := file.readline(MAX_LINE):
        if "\0" in line:
            raise UnicodeError
        if len(line) == MAX_LINE:
            raise ValueError(f"a line has over {MAX_LINE:,} characters; use an .npz file")
        yield line


def _rows(lines: Iterable[str], delimiter: str, start: int, strict: bool = True) -> Iterator[Row]:
    # Only a strict reader notices a quote that swallows rows, but it refuses padding after one.
    padding = re.compile(f'" +(?={re.escape(delimiter)}|\r|$)')
    trimmed = (padding.sub('"', line) if '" ' in line else line for line in lines)
    reader = csv.reader(trimmed, delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = start
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield line, cells
            line = start + reader.line_num
    except csv.Error as error:
        raise ValueError(
            f'line {line}: {error}; close the quoted cell, and write a quote within it as ""'
        ) from None


def _header(head: list[str], delimiter: str, has_label: Callable[[list[str]], bool]) -> Row | None:
    """The first row that is as full as the table's, or names the label; those above are titles."""
    rows: list[Row] = []
    with suppress(ValueError):
        rows.extend(_rows(head, delimiter, 1, strict=False))
    rows = [row for row in rows if _filled(row[1]) >= 2]
    if not rows:
        return None
    # The first cell does not count, since pandas leaves it empty in the header.
    usual = median_high(_filled(cells[1:]) for _, cells in rows)
    return next(row for row in rows if _filled(row[1][1:]) >= usual or has_label(row[1]))


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)
