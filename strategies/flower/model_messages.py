"""Reads the replies of an ordinary Flower app, whose clients return their model's arrays."""

import math
from collections.abc import Callable, Mapping

import numpy as np
import torch
from flwr.app import Array, ArrayRecord, Message
from torch import Tensor

from fedrobust.core.exchange import Replies
from fedrobust.core.models.layout import Layout
from fedrobust.core.runtime.errors import InputError
from strategies.screening import UnusableReply, arrays_of, matching

RUNNING_STATISTICS = ("running_mean", "running_var")


class ModelRound:
    """The model that went out to `nodes`, against which their replies are read."""

    def __init__(self, arrays: ArrayRecord, nodes: list[int]) -> None:
        self._sent = _to_numpy(arrays)
        self._nodes = nodes
        state = {key: torch.from_numpy(array) for key, array in self._sent.items()}
        buffers = {
            key
            for key, tensor in state.items()
            if key.endswith(RUNNING_STATISTICS) or not tensor.is_floating_point()
        }
        self.layout = Layout(state, buffers)
        self.weights = self.layout.flatten(state)

    def updates(self, by_node: Mapping[int, Message]) -> Replies:
        """Global minus local weights. A node that was not asked does not count."""
        updates = self.weights.new_empty(len(self._nodes), self.layout.size)
        used: list[int] = []
        rejections = []
        for node in self._nodes:
            try:
                local = self.layout.flatten(arrays_of(by_node.get(node), self._sent))
            except UnusableReply as fault:
                rejections.append(fault.of(node))
            else:
                torch.sub(self.weights, local, out=updates[len(used)])
                used.append(node)
        return Replies(used, updates[: len(used)], torch.full((len(used),), math.nan), rejections)

    def own_update(self, train: Callable[[ArrayRecord], ArrayRecord]) -> Tensor:
        """The update of the parameters that the server's own training makes."""
        trained = _to_numpy(train(self.arrays(self.weights)))
        try:
            local = self.layout.flatten(matching(trained, self._sent))
        except UnusableReply as fault:
            raise InputError(f"public_update: its result is unusable: {fault}") from None
        return (self.weights - local)[: self.layout.parameter_count]

    def arrays(self, weights: Tensor) -> ArrayRecord:
        state = self.layout.unflatten(weights)
        return ArrayRecord({key: Array(tensor.numpy()) for key, tensor in state.items()})


def _to_numpy(arrays: ArrayRecord) -> dict[str, np.ndarray]:
    return {key: array.numpy() for key, array in arrays.items()}
