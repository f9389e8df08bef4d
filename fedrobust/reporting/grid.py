"""A study arranged as defences x conditions x seeds."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property

from fedrobust.reporting.run import Run
from fedrobust.reporting.study import Axis, Study, within
from fedrobust.reporting.words import listed, one_line

Labels = tuple[str, ...]

SEED_KEYS = ("seed", "data.partition.seed")
DEFENCE_PARTS = (
    "strategy",
    "strategy.aggregator",
    "strategy.pre_aggregators",
    "strategy.shared_examples",
    "clients.training.adversarial",
)
DEFENCE_OPTIONS = (*DEFENCE_PARTS, "data.public_size", "data.public_per_class")
UNDEFENDED = ("mean", "fedavg")
SAYS_NOTHING_ALONE = re.compile(r"[-+]?[\d.][-+\d./e]*|\[.*|none|null|true|false|full|", re.I)


def _role(axis: Axis) -> str:
    """An axis that gives each partition its own tau is a condition, though it sets an option."""
    if not axis.keys:
        return "condition"
    if all(key in SEED_KEYS for key in axis.keys):
        return "seed"
    chooses = any(key.removesuffix(".name") in DEFENCE_PARTS for key in axis.keys)
    tunes = all(within(key, *DEFENCE_OPTIONS) for key in axis.keys)
    return "defence" if chooses or tunes else "condition"


class Grid:
    def __init__(self, study: Study) -> None:
        self.study, self.runs = study, study.runs
        roles = {
            role: [axis for axis in study.axes if _role(axis) == role]
            for role in ("defence", "condition", "seed")
        }
        self.defence_axes = _varying(roles["defence"]) or roles["defence"]
        self.condition_axes = _varying(roles["condition"])
        self.cells: dict[tuple[Labels, Labels], dict[Labels, Run]] = {}
        for values, run in study.entries:
            defence, condition, seed = (
                tuple(values[axis.name] for axis in axes)
                for axes in (self.defence_axes, self.condition_axes, roles["seed"])
            )
            self.cells.setdefault((defence, condition), {})[seed] = run
        self.defences = _ordered((defence for defence, _ in self.cells), self.defence_axes)
        self.conditions = _ordered((condition for _, condition in self.cells), self.condition_axes)
        self.seeds = _ordered((s for cell in self.cells.values() for s in cell), roles["seed"])
        self.attack_places = [
            place for place, axis in enumerate(self.condition_axes) if axis.sets("attack")
        ]

    def cell(self, defence: Labels, condition: Labels) -> list[Run]:
        return list(self.cells.get((defence, condition), {}).values())

    def runs_of(self, defences: Sequence[Labels], conditions: Sequence[Labels]) -> list[Run]:
        cells = (self.cell(defence, condition) for condition in conditions for defence in defences)
        return list(dict.fromkeys(run for cell in cells for run in cell))

    @cached_property
    def baselines(self) -> list[Labels]:
        """Variants of the defence that also switch the attack off."""
        if not any(axis.sets("attack") for axis in self.defence_axes):
            return []
        calm = [each for each in self.defences if _calm(self.runs_of([each], self.conditions))]
        return calm if len(calm) < len(self.defences) else []

    @cached_property
    def contestants(self) -> list[Labels]:
        return [defence for defence in self.defences if defence not in self.baselines]

    @cached_property
    def trials(self) -> list[Labels]:
        """The conditions that decide the finding: those with an attack, or all if none has one."""
        entered = [each for each in self.conditions if self.runs_of(self.contestants, [each])]
        attacked = [each for each in entered if not _calm(self.runs_of(self.contestants, [each]))]
        return attacked or entered

    def apart_from_attack(self, condition: Labels) -> Labels:
        return tuple(
            "" if place in self.attack_places else label for place, label in enumerate(condition)
        )

    def baseline(self, condition: Labels) -> list[Run]:
        """Runs of the same setting with no attack: a baseline variant's, or the plain mean's."""
        for defence in self.baselines:
            if runs := self.cell(defence, condition):
                return runs
        return self._baseline_by_setting.get(self.apart_from_attack(condition), [])

    @cached_property
    def _baseline_by_setting(self) -> dict[Labels, list[Run]]:
        found: dict[Labels, list[Run]] = {}
        trials = set(self.trials)
        for (defence, condition), cell in self.cells.items():
            runs = list(cell.values())
            undefended = condition not in trials and _calm(runs) and any(map(_undefended, runs))
            if undefended or defence in self.baselines:
                found.setdefault(self.apart_from_attack(condition), runs)
        return found

    def confounders(self, defences: Sequence[Labels], condition: Labels, seed: Labels) -> list[str]:
        """Keys that are no part of a defence, but that named variants of it set differently."""
        keys = [key for axis in self.defence_axes for key in axis.keys]
        runs = [self.cells[defence, condition][seed] for defence in defences]
        return [
            key
            for key in keys
            if not within(key, *DEFENCE_OPTIONS)
            and any(run.setting(key) != runs[0].setting(key) for run in runs)
        ]

    def defence_name(self, defence: Labels) -> str:
        if self.defence_axes:
            return " + ".join(map(self.described, self.defence_axes, defence))
        run = next((run for run in self.runs if run.settings), self.runs[0])
        parts = [run.setting(f"strategy.{part}.name") for part in ("aggregator", "shared_examples")]
        return one_line(" + ".join(filter(None, parts))) or "the defence"

    def names(self, defences: Iterable[Labels]) -> str:
        return listed(map(self.defence_name, defences))

    def condition_name(self, condition: Labels, without: Sequence[int] = ()) -> str:
        places = [place for place in range(len(condition)) if place not in without]
        return ", ".join(self.described(self.condition_axes[at], condition[at]) for at in places)

    def cell_name(self, defence: Labels, condition: Labels) -> str:
        return ", ".join(filter(None, [self.defence_name(defence), self.condition_name(condition)]))

    def described(self, axis: Axis, label: str) -> str:
        """`0.3` becomes `tau=0.3`, and `median` stays as it is."""
        bare = SAYS_NOTHING_ALONE.fullmatch(label)
        return one_line(f"{self.axis_name(axis)}={label}" if bare else label)

    def axis_name(self, axis: Axis) -> str:
        short = _last_word(axis)
        shared = sum(_last_word(other) == short for other in self.study.axes) > 1
        return one_line(axis.name if shared or short in ("count", "clients") else short)


def _last_word(axis: Axis) -> str:
    return axis.name.removesuffix(".name").rpartition(".")[2]


def _varying(axes: list[Axis]) -> list[Axis]:
    return [axis for axis in axes if len(axis.labels) > 1]


def _ordered(points: Iterable[Labels], axes: list[Axis]) -> list[Labels]:
    ranks = [{label: rank for rank, label in enumerate(axis.labels)} for axis in axes]
    return sorted(set(points), key=lambda point: list(map(dict.__getitem__, ranks, point)))


def _calm(runs: Sequence[Run]) -> bool:
    """Whether some have started, and none of those has an attacker."""
    return any(run.summary for run in runs) and not any(run.attackers for run in runs)


def _undefended(run: Run) -> bool:
    extras = (run.setting(f"strategy.{part}") for part in ("pre_aggregators", "shared_examples"))
    return run.setting("strategy.aggregator.name") in UNDEFENDED and not any(extras)
