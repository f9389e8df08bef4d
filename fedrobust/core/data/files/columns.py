"""What each of a table's columns is for."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from fedrobust.core.config.settings import suggestion

LABEL_NAMES = ("label", "target", "class", "y")
# What pandas calls a nameless column once it has read it back.
UNNAMED = re.compile(r"(Unnamed: [\d.]+)?")


@dataclass(frozen=True)
class Columns:
    names: list[str]
    label: int
    client: int | None
    unnamed: list[int]
    features: list[int]

    @classmethod
    def from_header(
        cls, header: list[str], label: str | None, client: str | None, ignore: Sequence[str]
    ) -> Columns:
        names = [_tidy(cell) for cell in header]
        while not names[-1]:
            names.pop()
        ignored = {column for name in ignore for column in _find(names, name, "data.ignore")}
        kept = [column for column in range(len(names)) if column not in ignored]
        for name, count in Counter(names[column] for column in kept).items():
            if name and count > 1:
                raise ValueError(f"{count} columns are named {name!r}; rename or delete one")

        owner = None if client is None else _take(names, kept, client, "data.client")
        label = _default_label(names, kept) if label is None else label
        target = _take(names, kept, label, "data.label")
        unnamed = [column for column in kept if UNNAMED.fullmatch(names[column])]
        features = sorted(set(kept) - set(unnamed))
        if not features:
            raise ValueError("no column is left to be a feature")
        return cls(names, target, owner, unnamed, features)

    def locate(self, line: int, column: int) -> str:
        name = self.names[column]
        return f"line {line}, column {repr(name) if name else column + 1}"


def has_label(header: list[str], label: str | None) -> bool:
    wanted = LABEL_NAMES if label is None else (_tidy(label).casefold(),)
    return any(_tidy(cell).casefold() in wanted for cell in header)


def column_order(names: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """Where each wanted column is among `names`. Case counts only where it tells two apart."""
    distinct = all(len({_tidy(n).casefold() for n in own}) == len(own) for own in (names, wanted))

    def key(name: str) -> str:
        return _tidy(name).casefold() if distinct else _tidy(name)

    places, keys = {key(name): place for place, name in enumerate(names)}, set(map(key, wanted))
    faults = []
    if missing := [repr(name) for name in wanted if key(name) not in places]:
        faults.append(f"lacks the run's column {', '.join(missing):.300}")
    if extra := [repr(name) for name in names if key(name) not in keys]:
        faults.append(f"has the column {', '.join(extra):.300}, which the run lacks; ignore it")
    if faults:
        raise ValueError(", and ".join(faults))
    return [places[key(name)] for name in wanted]


def _tidy(name: str) -> str:
    return " ".join(name.split())


def _find(names: list[str], name: str, key: str) -> list[int]:
    for spell in (str, str.casefold):
        wanted = spell(_tidy(name))
        if found := [column for column, known in enumerate(names) if spell(known) == wanted]:
            return found
    hint = suggestion(name, filter(None, names))
    raise ValueError(f"{key}: no column is named {name!r}; {hint:.400}")


def _take(names: list[str], free: list[int], name: str, key: str) -> int:
    column, *others = _find(names, name, key)
    if others:
        raise ValueError(f"{key}: {name!r} fits {1 + len(others)} columns; rename all but one")
    if column not in free:
        raise ValueError(
            f"column {name!r} can be in only one of data.label, data.client and data.ignore"
        )
    free.remove(column)
    return column


def _default_label(names: list[str], free: list[int]) -> str:
    found = [names[column] for column in free if names[column].casefold() in LABEL_NAMES]
    if len(found) > 1:
        raise ValueError(f"{' or '.join(map(repr, found))} may be the label; set data.label")
    if not found:
        raise ValueError(
            f"no column is named {' or '.join(LABEL_NAMES)}; add a header row, or set data.label "
            f"to one of: {', '.join(filter(None, names)):.400}"
        )
    return found[0]
