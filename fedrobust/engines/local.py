"""Trains clients in this process. A Flower node uses it too, for the clients that it hosts."""

from collections.abc import Sequence

import numpy as np
from flwr.common import Scalar

from clients.honest import HonestClient
from clients.training.cohort import Cohort
from fedrobust.core.exchange import Rejection, Replies, Task
from strategies.screening import UnusableReply, matching


class LocalEngine:
    def __init__(self, clients: Sequence[HonestClient]) -> None:
        self._clients = {client.id: client for client in clients}
        self._own_fit = {
            client.id for client in clients if type(client).fit is not HonestClient.fit
        }

    def train(self, task: Task) -> Replies:
        if self._own_fit.isdisjoint(task.clients):
            return Cohort([self._clients[client] for client in task.clients], task).train()
        single = [row for row, client in enumerate(task.clients) if client in self._own_fit]
        parts = [self.fit(task.part([row])) for row in single]
        if batched := [row for row in range(len(task.clients)) if row not in single]:
            parts.append(self.train(task.part(batched)))
        return Replies.joined(parts)

    def fit(self, task: Task) -> Replies:
        """Train the task's only client through its `NumPyClient.fit`."""
        (client,) = task.clients
        sent = task.arrays()
        config: dict[str, Scalar] = {
            "server-round": task.round,
            "lr": task.lr,
            "arrays": ",".join(sent),
        }
        try:
            arrays, _, metrics = self._clients[client].fit(
                [np.copy(array) for array in sent.values()], config
            )
            named = {f"array {index}": array for index, array in enumerate(arrays)}
            (update,) = matching(named, {"array 0": sent["weights"]}).values()
            loss = task.weights.new_tensor([float(metrics.get("loss", "nan"))])
        except UnusableReply as fault:
            return Replies.refused(task.weights, [fault.of(client)])
        except Exception as error:
            return Replies.refused(task.weights, [Rejection(client, f"error: {error!r}", False)])
        return Replies(task.clients, update.to(task.weights.device)[None], loss)
