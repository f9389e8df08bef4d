"""One look for each defence, in every figure."""

from typing import Any, NamedTuple

from matplotlib.lines import Line2D

from fedrobust.reporting.contest import Standings
from fedrobust.reporting.grid import Grid, Labels

# Okabe and Ito's colours for colour-blind readers, with two of Paul Tol's for yellow and black.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#332288", "#882255")
MARKERS = "os^Dv<>P"


class Look(NamedTuple):
    name: str
    colour: str
    marker: str = ""
    line: str = "-"

    @property
    def style(self) -> dict[str, Any]:
        return {"color": self.colour, "marker": self.marker, "linestyle": self.line}

    def handle(self) -> Line2D:
        return Line2D([], [], label=self.name, **self.style)


BASELINE = Look("no attack", "#000000", line="--")
OTHERS = Look("others", "#b8b8b8", ".")


class Palette:
    """More colours than these cannot be told apart, so they go to the defences that matter most."""

    def __init__(self, grid: Grid, standings: Standings) -> None:
        ranked = standings.overall.defences if standings.overall else []
        merit = [*ranked[:1], *ranked[-2:], *standings.wins(), *ranked, *grid.contestants]
        merit = list(dict.fromkeys(merit))
        chosen = [defence for defence in grid.contestants if defence in merit[: len(COLOURS)]]
        self._looks = {
            defence: Look(grid.defence_name(defence), colour, marker)
            for defence, colour, marker in zip(chosen, COLOURS, MARKERS, strict=False)
        }
        self.others = OTHERS._replace(name=f"{len(merit) - len(chosen)} more")
        self.note = ""
        if len(merit) > len(chosen):
            self.note = "Colours go to the winners, the next best, and the two worst defences."

    def __getitem__(self, defence: Labels) -> Look:
        return self._looks.get(defence, self.others)

    def ordered(self, looks: set[Look]) -> list[Look]:
        return [look for look in (*self._looks.values(), self.others, BASELINE) if look in looks]
