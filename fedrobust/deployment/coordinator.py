"""The server's side of a deployment. It holds at most a public set and test data."""

import logging
import os
from collections.abc import Mapping
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from clients.attacks.updates import UpdateAttack
from fedrobust.core.data.files import TABLE_SUFFIXES, UserData
from fedrobust.core.data.files.assembly import number
from fedrobust.core.data.samples import Dataset, Samples
from fedrobust.core.exchange import Rejection, Replies, Task
from fedrobust.core.runtime.errors import InputError, RunError, blaming
from fedrobust.deployment import site_scores
from fedrobust.deployment.briefing import Briefing
from fedrobust.deployment.holdings import Holding, no_samples, read_holdings
from fedrobust.deployment.link import Link, Terms
from fedrobust.deployment.messages import HEADER_BYTES, Arrays, Kind, whole
from fedrobust.deployment.names import site_name
from fedrobust.deployment.roster import Answers, Roster
from fedrobust.federation.experiment import Experiment
from fedrobust.federation.loop import run_rounds
from fedrobust.federation.progress import Progress
from fedrobust.manifest.building import Dealt
from fedrobust.manifest.data import DataSettings
from fedrobust.manifest.schema import Manifest
from fedrobust.storage.run_folder import RunFolder
from strategies.defence import Defence
from strategies.rules.fedavg import capped_sizes

File = str | os.PathLike[str] | None

log = logging.getLogger(__name__)


class Coordinator(Experiment):
    """An experiment whose clients are elsewhere, and the engine that reaches them.

    It never reads the manifest's own data. Without a `test` file, the sites evaluate.
    """

    _roster: Roster

    def __init__(
        self, manifest: Manifest, device: str, source: str, test: File = None, public: File = None
    ) -> None:
        _require_deployable(manifest, source)
        self._held = {
            role: _holding(Path(path).expanduser().absolute(), manifest.data, role == "test")
            for role, path in (("public", public), ("test", test))
            if path
        }
        data = _described(manifest.data, list(self._held.values()), source)
        super().__init__(manifest.model_copy(update={"data": data}), device, source)
        self.quorum = manifest.quorum
        defence = Defence(manifest.rule, manifest.strategy.pre_aggregators)
        self._enough = next(size for size in count(self.quorum) if not defence.shortfall(size))
        self._reported: dict[int, float] = {}

    def _deal(self) -> Dealt:
        data = self.manifest.data
        public, test = (
            self._held[role].samples(data) if role in self._held else no_samples(data)
            for role in ("public", "test")
        )
        with blaming(
            self.source, f"data.public_{'per_class' if data.public_per_class else 'size'}"
        ):
            _require_public_set(data, public)
        dataset = Dataset(public, test, data.class_names)
        return UserData(dataset, None, (), pixels=False), [], np.arange(len(public))

    @cached_property
    def inputs(self) -> dict[str, Any]:
        files = {role: str(holding.path) for role, holding in self._held.items()}
        return super().inputs | {"deployed": {"test": None, "public": None, **files}}

    @property
    def terms(self) -> Terms:
        data = self.manifest.data.model_copy(update={"public_size": len(self.public)})
        manifest = self.manifest.model_copy(update={"data": data})
        report = sum(array.nbytes for array in site_scores.blank_report(self).values())
        return Terms(
            manifest.clients.count,
            lambda site: Briefing(manifest, site, not self.dataset.test).encoded(),
            max(self.network.initial_weights.nbytes, report) + HEADER_BYTES,
        )

    def run(self, link: Link, folder: RunFolder, progress: Progress) -> None:
        if not folder.holds_finished(self.identity):
            self._roster = Roster(link, self.manifest)
            self._roster.gather(self._enough)
            run_rounds(self, self, folder, progress)

    def train(self, task: Task) -> Replies:
        rows = {client: row for row, client in enumerate(task.clients)}
        common = {"kind": whole(Kind.TRAIN), "round": whole(task.round), "lr": np.array([task.lr])}
        zero = task.weights.new_zeros(1).cpu().numpy()
        form = {"update": np.broadcast_to(zero, len(task.weights)), "loss": zero, "size": whole(0)}
        answers, rejections = self._roster.ask(
            rows, lambda site: task.part([rows[site]]).arrays() | common, form, self._enough
        )
        if not answers:
            return Replies.refused(task.weights, rejections)
        self._reported = _capped(answers)
        updates, losses = (
            torch.stack([answer[key] for answer in answers.values()]).to(self.device)
            for key in ("update", "loss")
        )
        return Replies(list(answers), updates, losses[:, 0], rejections)

    @property
    def sizes(self) -> Mapping[int, float]:
        """What the latest round's sites reported, capped."""
        return self._reported

    def _average_size(self) -> int:
        sizes = _capped(self._ask_everyone(Kind.SIZE, {}, {"size": whole(0)})[0])
        return int(sum(sizes.values())) // max(len(sizes), 1)

    def scores(self, weights: Tensor) -> dict[str, Any]:
        if self.dataset.test:
            return super().scores(weights)
        request, form = {"weights": weights.cpu().numpy()}, site_scores.blank_report(self)
        answers, rejections = self._ask_everyone(Kind.EVALUATE, request, form)
        reports = [each for each in answers.values() if site_scores.is_usable(self, each)]
        if not reports:
            cause = rejections[0].reason if rejections else "none has test samples"
            raise RunError(f"no site scored the model ({cause}), and the server has no test data")
        return site_scores.combined(self, reports)

    def _ask_everyone(
        self, kind: Kind, arrays: Arrays, form: Arrays
    ) -> tuple[Answers, list[Rejection]]:
        request = arrays | {"kind": whole(kind)}
        answers, rejections = self._roster.ask(self._roster.everyone, lambda _: request, form, 1)
        for site, reason, _ in rejections:
            log.warning("%s did not %s: %s", site_name(site), _DOING[kind], reason)
        return answers, rejections


_DOING = {Kind.SIZE: "count its samples", Kind.EVALUATE: "score the model"}


def _capped(answers: Answers) -> dict[int, float]:
    sizes = capped_sizes([answer["size"].item() for answer in answers.values()])
    return dict(zip(answers, sizes, strict=True))


def _require_deployable(manifest: Manifest, source: str) -> None:
    attack = manifest.attack
    if isinstance(attack, UpdateAttack) and attack.needs_honest_updates and manifest.attackers:
        raise InputError(
            f"{source}: attack: {attack.name} needs the honest clients' updates, which no "
            "deployed site sees; simulate it with `fedrobust run`, or set attack: none"
        )
    if manifest.evaluation.diagnostics:
        raise InputError(
            f"{source}: evaluation.diagnostics: they need every client's data in one place, "
            "so turn them off to deploy"
        )


def _holding(path: Path, data: DataSettings, is_test: bool) -> Holding:
    """A table has the columns of the manifest's own."""
    label, ignore = None, list[str]()
    if path.suffix.lower() in TABLE_SUFFIXES:
        label, ignore = data.label, [*data.ignore, *filter(None, [data.client])]
    return read_holdings(path, data, label, ignore, is_test)[-1 if is_test else 0]


def _described(data: DataSettings, held: list[Holding], source: str) -> DataSettings:
    """With a shape and classes: the manifest's, or else those of the server's own files."""
    if data.shape and data.classes:
        return data
    stated = data.classes or (held and tuple(held[0].stated_classes))
    classes = stated or number([label for each in held for label in each.labels])[0]
    if not held or len(classes) < 2:
        raise InputError(
            f"{source}: data.shape and data.classes: are required to size the model, unless the "
            "server has test data; the manifest that `fedrobust split` writes has both"
        )
    shape = data.shape or held[0].inputs.shape[1:]
    return data.model_copy(update={"shape": shape, "classes": classes})


def _require_public_set(data: DataSettings, public: Samples) -> None:
    wanted, held = data.public_size or 0, {len(public)}
    if data.public_per_class and public:
        wanted, held = (
            data.public_per_class,
            set(public.labels.unique(return_counts=True)[1].tolist()),
        )
    if (wanted or data.public_per_class) and not public:
        raise InputError("needs a file of public samples: --public, or `public` for `flwr run`")
    if held != {wanted}:
        raise InputError(f"is {wanted}, but the public file has {max(held - {wanted})}")
