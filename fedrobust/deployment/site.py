"""One site: its operator's data and device, under the server's briefing."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from clients.honest import HonestClient
from fedrobust.core.data.files import UserData
from fedrobust.core.data.samples import Dataset
from fedrobust.core.exchange import Task
from fedrobust.core.runtime.errors import InputError, RunError
from fedrobust.core.runtime.tuning import tuned
from fedrobust.deployment import site_scores
from fedrobust.deployment.briefing import SOURCE, Briefing
from fedrobust.deployment.holdings import no_samples, read_holdings
from fedrobust.deployment.messages import (
    FAILED,
    HEADER_BYTES,
    Arrays,
    Kind,
    decoded,
    encoded,
    whole,
)
from fedrobust.engines.local import LocalEngine
from fedrobust.federation.experiment import Experiment
from fedrobust.manifest.building import Dealt

log = logging.getLogger(__name__)


class SiteOptions(NamedTuple):
    """What only the site's operator decides."""

    data: Path
    device: str = "cpu"
    code: Sequence[str] = ()
    label: str | None = None
    ignore: Sequence[str] = ()


class Site(Experiment):
    def __init__(self, briefing: bytes, options: SiteOptions) -> None:
        manifest, self.id, self._evaluates = Briefing.read(briefing, options.code)
        self._options = options
        super().__init__(manifest, options.device, SOURCE)
        self._engine = LocalEngine(self.clients)

    def _deal(self) -> Dealt:
        data, own = self.manifest.data, self._options
        holdings = read_holdings(own.data, data, own.label, own.ignore)
        train, *test = (holding.samples(data) for holding in holdings)
        if self._evaluates and not test:
            dataset = Dataset.with_held_out_test(train, data.class_names)
        else:
            dataset = Dataset(train, test[0] if test else no_samples(data), data.class_names)
        everything = np.arange(len(dataset.train))
        return UserData(dataset, None, (), pixels=False), [everything], everything[:0]

    def _clients(self) -> list[HonestClient]:
        return [self._client(self.id, *self.split)]

    @property
    def request_limit(self) -> int:
        """The most bytes that a request can need: weights, a momentum and shared examples."""
        weights = self.network.initial_weights
        example = math.prod(self.network.shape) * weights.itemsize + torch.int64.itemsize
        return 2 * weights.nbytes + (self.manifest.data.public_size or 0) * example + HEADER_BYTES

    def answer(self, request: bytes) -> bytes:
        """An error's text may quote the site's data or paths, so it stays in the site's log."""
        try:
            arrays = decoded(request)
            ticket, kind = whole(arrays.pop("ticket").item()), Kind(arrays.pop("kind").item())
            with tuned(self.prefers_one_thread):
                return encoded(self._reply(kind, arrays) | {"ticket": ticket})
        except Exception as error:
            log.error("could not answer the server: %s: %s", type(error).__name__, error)
            return FAILED

    def _reply(self, kind: Kind, arrays: Arrays) -> Arrays:
        size = {"size": whole(len(self.dataset.train))}
        if kind is Kind.SIZE:
            return size
        if (got := arrays["weights"].shape) != (own := (self.network.layout.size,)):
            raise InputError(f"the server's model has weights of shape {got}, and this one {own}")
        if kind is Kind.EVALUATE:
            if not self._evaluates:
                raise InputError("the server asked for scores, but said that it would not")
            return site_scores.report(self, torch.as_tensor(arrays["weights"], device=self.device))
        round, lr = (arrays.pop(key).item() for key in ("round", "lr"))
        replies = self._engine.fit(
            Task.from_arrays(arrays, self.device, round=round, clients=[self.id], lr=lr)
        )
        if replies.rejections:
            raise RunError(replies.rejections[0].reason)
        update, loss = replies.updates[0].cpu().numpy(), replies.losses.cpu().numpy()
        return size | {"update": update, "loss": loss}
