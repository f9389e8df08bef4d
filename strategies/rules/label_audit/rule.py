import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor

from fedrobust.core.config.settings import SettingError
from fedrobust.core.config.values import Share
from fedrobust.core.runtime.errors import InputError
from strategies.rules.base import Aggregate, Context, PublicSet, Rule
from strategies.rules.label_audit.confusion import estimate, mislabelled
from strategies.rules.label_audit.evidence import Evidence, gather
from strategies.rules.label_audit.head import Head, Reading
from strategies.rules.weighting import weighted_mean

AUDITS_PER_ROOT_ROUND = 3
# Far above any real sum, and far enough below float64's limit for the products that follow.
LARGEST_SUM = 1e100

Ledger = dict[str, np.ndarray]


class LabelAudit(Rule):
    """The mean, with less weight for clients that the public set shows to mislabel.

    It fits each client's last-layer updates as a mix of the gradients of every public class under
    every label. A client's excess is its estimated share of wrong labels less the round's lower
    median share. Its weight falls linearly from 1 at `keep_below` to 0 at `drop_above`. The method
    is ours. It promises nothing against arbitrary updates.
    """

    name = "label-audit"
    needs_public_set = True
    needs_identities = True
    keep_below: Share = Field(default=0.25, description="excess of wrong labels with full weight")
    drop_above: Share = Field(default=0.65, description="excess of wrong labels with no weight")

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.drop_above <= self.keep_below:
            raise SettingError("drop_above", f"should be above keep_below, {self.keep_below:g}")
        return self

    def __call__(self, updates: Tensor, context: Context) -> Aggregate:
        if context.public is None or context.weights is None:
            raise InputError(
                "label-audit needs the model and a public set, so it runs only from a manifest"
            )
        head, clients = Head.of(context), np.array(context.clients)
        columns = head.columns(updates).cpu().numpy()
        ledger = _opened(context.history, clients.max() + 1, columns.shape[1], head.classes)
        # Early rounds count for more: once the model has learnt a label, its gradient fades.
        round = max(1, context.round)
        with np.errstate(over="ignore"):
            _add(ledger, clients, pending=columns / round**0.5, pending_amount=round**-0.5)
        if _audits_until(round) > _audits_until(round - 1):
            _audit(ledger, head, head.read(context.public, context.weights))
        history = {key: torch.from_numpy(value) for key, value in ledger.items()}
        shares = self.weights_for(mislabelled(ledger["confusion"][clients]))
        return weighted_mean(updates, shares)._replace(history=history)

    def require(self, public: PublicSet) -> None:
        network = public.network
        Head.of(Context(layout=network.layout)).read(public, network.initial_weights)

    def weights_for(self, wrong: np.ndarray) -> np.ndarray:
        """What most clients seem to get wrong is the estimate's own noise."""
        excess = wrong - np.sort(wrong)[(len(wrong) - 1) // 2]
        return np.interp(excess, [self.keep_below, self.drop_above], [1, 0])

    def findings(self, history: Mapping[str, Tensor]) -> dict[str, Any]:
        """A class under half an even share of a client's data is left out, as mostly noise."""
        confusions = history["confusion"].cpu().numpy() if history else np.zeros((0, 1, 1))
        held = confusions.sum(2, keepdims=True) >= 0.5 / confusions.shape[1]
        shown = (confusions * held).round(4)
        return {"label_confusion": [own.tolist() if own.any() else None for own in shown]}


def _audits_until(round: int) -> int:
    return math.isqrt(AUDITS_PER_ROOT_ROUND**2 * round)


def _opened(history: Mapping[str, Tensor], clients: int, width: int, classes: int) -> Ledger:
    """The history as arrays with a row for each client id, and at least `clients` rows."""
    ledger = {key: value.cpu().numpy() for key, value in history.items()}
    if (missing := clients - len(ledger.get("amount", ()))) > 0:
        square = (classes, classes)
        shapes = {
            "pending": (width,),
            "pending_amount": (),
            "matches": square,
            "overlaps": (*square, classes + 1),
            "lookalikes": square,
            "amount": (),
            "confusion": square,
        }
        for key, shape in shapes.items():
            blank = np.zeros((missing, *shape))
            ledger[key] = np.concatenate([ledger.get(key, blank[:0]), blank])
    return ledger


def _add(ledger: Ledger, clients: np.ndarray, **parts: np.ndarray | float) -> None:
    """Into copies, since the arrays are the history's."""
    for key, part in parts.items():
        ledger[key] = ledger[key].copy()
        ledger[key][clients] += part


def _audit(ledger: Ledger, head: Head, reading: Reading) -> None:
    """Turn the pending updates into evidence, and estimate their clients afresh."""
    clients = ledger["pending_amount"].nonzero()[0]
    sums = head.matrices(ledger["pending"][clients].clip(-LARGEST_SUM, LARGEST_SUM))
    evidence = gather(reading, sums, ledger["pending_amount"][clients])
    for key in ("pending", "pending_amount"):
        ledger[key] = np.zeros_like(ledger[key])
    if evidence is None:
        return
    _add(ledger, clients, **evidence._asdict())
    ledger["confusion"] = ledger["confusion"].copy()
    for client in clients:
        own = Evidence(*(ledger[key][client] for key in Evidence._fields))
        ledger["confusion"][client] = estimate(own)
