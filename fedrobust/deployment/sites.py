"""The engine of a deployment: asks the sites, and holds each to the data that it began with."""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
from torch import Tensor

from fedrobust.core.exchange import Arrays, Rejection, Replies, Task
from fedrobust.core.runtime.errors import InputError
from fedrobust.deployment.link import Link
from fedrobust.deployment.messages import Kind, names_from, names_room, names_to, whole
from fedrobust.deployment.names import site_name
from fedrobust.deployment.roster import Answers, Roster
from fedrobust.federation.definition import Definition
from fedrobust.federation.engine import Engine
from strategies.defence import Defence
from strategies.rules.fedavg import capped_sizes

OTHER_DATA = "its data has changed since it first took part"
DOING = {Kind.SIZE: "count its samples", Kind.EVALUATE: "score the model"}

log = logging.getLogger(__name__)


class Sites(Engine):
    """`known` is the `sites` of the run's summary so far. `sizes` are the latest, capped."""

    def __init__(self, link: Link, definition: Definition, known: Mapping[str, Any]) -> None:
        self._definition, manifest = definition, definition.manifest
        self._roster = Roster(link, manifest)
        defence = Defence(manifest.rule, manifest.strategy.pre_aggregators)
        self._enough = next(size for size in count(manifest.quorum) if not defence.shortfall(size))
        self._columns: list[str] = known.get("columns", [])
        self._fingerprints: dict[str, str] = dict(known.get("data", {}))
        self.sizes: dict[int, float] = {}

    def gather(self) -> None:
        """Wait for the sites. Raises an `InputError` if one has come back with other data."""
        self._roster.gather(self._enough)
        if self._fingerprints:
            _, rejections = self.ask_everyone(Kind.SIZE, {}, {"size": whole(0)})
            if changed := [site_name(own.client) for own in rejections if own.reason == OTHER_DATA]:
                raise InputError(
                    f"{', '.join(changed)}: {OTHER_DATA} in this run; restore it, resume without "
                    "that site, or choose another output folder"
                )
        elif room := names_room(self._definition.manifest.data):
            self._columns = self._commonest_columns(room)

    def _commonest_columns(self, room: int) -> list[str]:
        """The names that most sites have, in their commonest order. A tie goes to the first."""
        request, form = {"kind": whole(Kind.COLUMNS)}, {"columns": np.zeros(room, np.uint8)}
        answers, _ = self._roster.ask(self._roster.everyone, lambda _: request, form, self._enough)
        listed = []
        for answer in answers.values():
            with suppress(ValueError):
                names = names_from(answer["columns"].numpy())
                if (len(set(names)),) == (len(names),) == self._definition.network.shape:
                    listed.append(names)
        sets, orders = Counter(map(frozenset, listed)), Counter(listed)
        return list(max(listed, key=lambda own: (sets[frozenset(own)], orders[own]), default=()))

    def summary(self) -> dict[str, Any]:
        return {
            "sites": {"columns": self._columns, "data": dict(sorted(self._fingerprints.items()))}
        }

    def train(self, task: Task) -> Replies:
        rows = {client: row for row, client in enumerate(task.clients)}
        answers = self.ask_to_train(rows, lambda site: task.part([rows[site]]).arrays())
        return self.replies(task, *answers)

    def ask_to_train(
        self, sites: Collection[int], task: Callable[[int], Arrays]
    ) -> tuple[Answers, list[Rejection]]:
        return self._ask(sites, Kind.TRAIN, task, self.training_form, self._enough)

    @property
    def training_form(self) -> Arrays:
        weights, state = self._definition.network.initial_weights, self._definition.returned_state
        return Replies.form(1, weights, state) | {"size": whole(0)}

    def replies(self, task: Task, answers: Answers, rejections: list[Rejection]) -> Replies:
        if not answers:
            return Replies.refused(task.weights, rejections)
        self.sizes, device = capped(answers), task.weights.device
        parts = [Replies.from_tensors([site], own, device) for site, own in answers.items()]
        return replace(Replies.joined(parts), rejections=rejections)

    def ask_everyone(
        self, kind: Kind, arrays: Arrays, form: Arrays
    ) -> tuple[Answers, list[Rejection]]:
        answers, rejections = self._ask(self._roster.everyone, kind, lambda _: arrays, form, 1)
        for site, reason, _ in rejections:
            log.warning("%s did not %s: %s", site_name(site), DOING[kind], reason)
        return answers, rejections

    def _ask(
        self,
        sites: Collection[int],
        kind: Kind,
        request: Callable[[int], Arrays],
        form: Arrays,
        needed: int,
    ) -> tuple[Answers, list[Rejection]]:
        common = {"kind": whole(kind)}
        if self._columns:
            common["columns"] = names_to(self._columns)
        answers, rejections = self._roster.ask(
            sites, lambda site: request(site) | common, form | {"data": whole(0)}, needed
        )
        for site in list(answers):
            if not self._has_same_data(site, answers[site].pop("data")):
                del answers[site]
                rejections.append(Rejection(site, OTHER_DATA, False))
        return answers, sorted(rejections)

    def _has_same_data(self, site: int, fingerprint: Tensor) -> bool:
        text = fingerprint.numpy().tobytes().hex()
        return self._fingerprints.setdefault(site_name(site), text) == text


def capped(answers: Answers) -> dict[int, float]:
    sizes = capped_sizes([answer["size"].item() for answer in answers.values()])
    return dict(zip(answers, sizes, strict=True))
