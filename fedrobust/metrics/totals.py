"""Running totals over a run's rounds."""

import math
import time
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from fedrobust.core.exchange import Task
from strategies.tensor_strategy import Outcome

PHASES = ("train", "aggregate", "craft", "evaluate")


class Totals:
    """In plain Python numbers, which cost a fast round less than arrays would."""

    def __init__(self) -> None:
        self._totals: dict[str, Any] = {
            "seconds": [0.0] * len(PHASES),
            "bytes": [0, 0],
            "loss": [0.0, 0],
            "rejected": 0,
            "skipped": 0,
        }
        self._lap_started = time.perf_counter()

    def lap(self, phase: str) -> None:
        """Charge the time since the last lap to `phase`."""
        started, self._lap_started = self._lap_started, time.perf_counter()
        self._totals["seconds"][PHASES.index(phase)] += self._lap_started - started

    def add(self, task: Task, outcome: Outcome) -> None:
        totals, replies = self._totals, outcome.replies
        (sent, received), (loss, count) = totals["bytes"], totals["loss"]
        losses = list(filter(math.isfinite, replies.losses.tolist()))
        totals["bytes"] = [sent + task.nbytes, received + replies.nbytes]
        totals["loss"] = [loss + sum(losses), count + len(losses)]
        totals["rejected"] += len(replies.rejections)
        totals["skipped"] += outcome.skipped is not None

    def metrics(self) -> dict[str, Any]:
        """The training loss is the mean since the last evaluation; the rest are totals so far."""
        (loss, count), (sent, received) = self._totals["loss"], self._totals["bytes"]
        seconds = [round(total, 4) for total in self._totals["seconds"]]
        return {
            "train_loss": loss / count if count else None,
            "seconds": dict(zip(PHASES, seconds, strict=True)),
            "bytes_sent": int(sent),
            "bytes_received": int(received),
        }

    def restart_loss(self) -> None:
        self._totals["loss"] = [0.0, 0]

    def summary(self) -> dict[str, Any]:
        return {
            "seconds": round(sum(self._totals["seconds"]), 3),
            "replies_rejected": int(self._totals["rejected"]),
            "rounds_skipped": int(self._totals["skipped"]),
        }

    def state_dict(self) -> dict[str, Tensor]:
        return {key: torch.tensor(own, dtype=torch.float64) for key, own in self._totals.items()}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self._totals = {key: total.tolist() for key, total in state.items()}
