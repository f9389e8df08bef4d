"""The user's own data, from a table with a label column."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from fedrobust.core.data.files.assembly import NUMERAL, Parts, meaning
from fedrobust.core.data.files.columns import Columns, has_label
from fedrobust.core.data.files.numerals import JOINT, read_numbers
from fedrobust.core.data.files.sheet import Row, read_sheet

MAX_BYTES = 500_000_000
MISSING = re.compile(r"|\?|n/?a|<na>|nan|null|#n/a|#\S+[!?]", re.IGNORECASE)
SUMMARY = re.compile(r"\b(sub)?totals?\b|^(sum|mean|average)\W*$", re.IGNORECASE)


def read_table(path: Path, label: str | None, client: str | None, ignore: Sequence[str]) -> Parts:
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"a table can have {MAX_BYTES // 10**6} MB at most; use an .npz file")
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            delimiter, rows = read_sheet(file, lambda header: has_label(header, label))
            line, header = next(rows)
            try:
                columns = Columns.from_header(header, label, client, ignore)
            except ValueError as error:
                raise ValueError(f"line {line}: {error}") from None
            table = Table(columns, rows)
    except UnicodeError:
        raise ValueError("is not UTF-8 text; save it as CSV UTF-8") from None
    return table.parts(delimiter)


class Table:
    """The cells below the header, and the checks that every row there is a sample."""

    def __init__(self, columns: Columns, rows: Iterator[Row]) -> None:
        self.columns = columns
        self.lines: list[int] = []
        self.numerals: list[str] = []
        others = (columns.label, columns.client, *columns.unnamed)
        self.texts: dict[int, list[str]] = {column: [] for column in others if column is not None}
        for line, cells in rows:
            self._check_row(line, cells)
            self.lines.append(line)
            self.numerals.append(JOINT.join([cells[column] for column in columns.features]))
            for column, texts in self.texts.items():
                texts.append(cells[column].strip())
        if not self.lines:
            raise ValueError("has a header but no rows")
        self.last_cells = cells

    def parts(self, delimiter: str) -> Parts:
        columns = self.columns
        labels = self._names(columns.label, "label")
        clients = None if columns.client is None else self._names(columns.client, "client")
        self._check_labels(labels)
        features = read_numbers(
            self.numerals,
            len(columns.features),
            delimiter,
            lambda row, feature: self._locate(row, columns.features[feature]),
        )
        self._check_for_totals(labels, features)
        for column in columns.unnamed:
            self._check_unnamed(column)
        names = [columns.names[column] for column in columns.features]
        return Parts([features], [labels], clients, columns=names)

    def _locate(self, row: int, column: int) -> str:
        return self.columns.locate(self.lines[row], column)

    def _fault(self, column: int, text: str, cause: str) -> ValueError:
        return ValueError(f"{self._locate(self.texts[column].index(text), column)}: {cause}")

    def _check_row(self, line: int, cells: list[str]) -> None:
        names, first = self.columns.names, self.columns.features[0]
        if len(cells) < len(names):
            raise ValueError(
                f"{self.columns.locate(line, len(cells))}: the row ends after {cells[-1]!r:.60}, "
                f"with {len(cells)} of {len(names)} cells; complete or delete it"
            )
        for column in range(len(names), len(cells)):
            if cells[column].strip():
                raise ValueError(
                    f"line {line}, column {column + 1}: {cells[column]!r:.60} is past the header's "
                    f"{len(names)} columns; name the column, or quote cells that hold the separator"
                )
        # A byte-order mark stays in the middle of files that were joined end to end.
        if cells[first].strip(" \ufeff") == names[first] and all(
            cell.strip(" \ufeff") == name for cell, name in zip(cells, names, strict=False)
        ):
            raise ValueError(f"line {line} repeats the header; delete it")

    def _names(self, column: int, kind: str) -> list[str]:
        distinct = dict.fromkeys(self.texts[column])
        spellings: dict[str, str] = {}
        for text in distinct:
            if MISSING.fullmatch(text) or (text == "-" and "+" not in distinct):
                fix = f"rename {text!r} if it is a {kind}" if text else "fill it in"
                cause = f"the {kind} is missing; {fix}, or delete a row of totals or notes"
                raise self._fault(column, text, cause)
            gist = unicodedata.normalize("NFKC", text).casefold().rstrip(".,;")
            # Short names, such as letters and genotypes, do differ by case alone.
            if len(gist) > 2 and meaning(other := spellings.setdefault(gist, text)) != meaning(
                text
            ):
                cause = f"{text!r} and {other!r} look like one {kind}; spell them alike, or apart"
                raise self._fault(column, text, cause)
        return self.texts[column]

    def _check_labels(self, labels: list[str]) -> None:
        column, names = self.columns.label, self.columns.names
        distinct = dict.fromkeys(labels)
        if names[column] in distinct and all(
            NUMERAL.fullmatch(names[feature]) for feature in self.columns.features
        ):
            raise ValueError("the first row is a sample; add a header row that names the columns")
        if all(map(NUMERAL.fullmatch, distinct)):
            for text in distinct:
                if isinstance(meaning(text), str):
                    cause = f"{text!r} is a fraction; data.label needs a column of integers or text"
                    raise self._fault(column, text, cause)

    def _check_for_totals(self, labels: list[str], features: np.ndarray) -> None:
        """Any two signs tell: a label of its own, a word such as "total", the columns' sums."""
        counts, last = Counter(labels), len(labels) - 1
        lone = {row for row, text in enumerate(labels) if counts[text] == 1}
        lone |= {row for row, text in enumerate(labels) if text.lower() == "subtotal"}
        words = set(filter(SUMMARY.search, counts))
        worded = {row for row, text in enumerate(labels) if text in words}
        if any(SUMMARY.search(cell.strip()) for cell in self.last_cells):
            worded.add(last)
        ends = (0, last) if np.count_nonzero(features, axis=0).max() > 3 else ()
        half_sums = features.sum(0, dtype=np.float64) / 2
        summed = {row for row in ends if np.allclose(features[row], half_sums, rtol=0.01)}
        if rows := (lone & worded) | (lone & summed) | (worded & summed):
            raise ValueError(
                f"{self._locate(min(rows), self.columns.label)}: the row of "
                f"{labels[min(rows)]!r} holds totals, not a sample; delete it"
            )

    def _check_unnamed(self, column: int) -> None:
        """A nameless column is dropped only if it is empty, or numbers the rows as pandas does."""
        texts = self.texts[column]
        leads = column < min(self.columns.label, self.columns.features[0])
        is_index = leads and all(map(str.isdecimal, texts)) and len(set(texts)) == len(texts)
        if not is_index and (text := next(filter(None, texts), None)):
            raise self._fault(
                column,
                text,
                f"{text!r:.60} is in a column with no name; delete the column if it is an index, "
                "or name it to make it a feature",
            )
