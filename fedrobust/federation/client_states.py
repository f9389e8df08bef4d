"""The clients' momenta, which the server keeps so that a client can restart freely."""

from collections.abc import Mapping

import torch
from torch import Tensor

from fedrobust.core.exchange import Replies


class Momenta:
    def __init__(self, client_count: int) -> None:
        self._count = client_count
        self._rows: Tensor | None = None
        # A full round's matrix is kept without a copy, so it must be copied before a write.
        self._borrowed = False
        self._started: set[int] = set()

    def of(self, clients: list[int]) -> tuple[Tensor | None, list[int]]:
        """A row for each of `clients`, and those of them that have sent nothing yet."""
        fresh = [client for client in clients if client not in self._started]
        if self._rows is None or len(clients) == self._count:
            return self._rows, fresh
        return self._rows[clients], fresh

    def keep(self, replies: Replies) -> None:
        if len(replies.clients) == self._count:
            self._rows, self._borrowed = replies.updates, True
        elif replies.clients:
            if self._rows is None:
                self._rows = replies.updates.new_zeros(self._count, replies.updates.shape[1])
            elif self._borrowed:
                self._rows, self._borrowed = self._rows.clone(), False
            self._rows[replies.clients] = replies.updates
        self._started.update(replies.clients)

    def state_dict(self) -> dict[str, Tensor]:
        if self._rows is None:
            return {}
        return {"rows": self._rows, "started": torch.tensor(sorted(self._started))}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        if state:
            self._rows, self._started = state["rows"], set(state["started"].tolist())
            self._borrowed = True
