"""Simulated nodes. Each hosts any number of clients, and gets one message a round."""

import json
import time
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from flwr.app import Message, MessageType
from flwr.serverapp import Grid

from fedrobust.core.exchange import Replies, Task
from fedrobust.core.runtime.errors import RunError
from fedrobust.engines.flower.records import pack_task, unpack_replies
from fedrobust.federation.experiment import Experiment

POLL_SECONDS = 0.005
START_SECONDS = 120


class SimulatedNodes:
    def __init__(self, grid: Grid, experiment: Experiment) -> None:
        self.grid, self._experiment = grid, experiment
        self._parts: list[tuple[Message, Task]] = []
        self._grace = min(START_SECONDS, experiment.manifest.deployment.join_timeout)

    def messages(self, task: Task) -> list[Message]:
        nodes, rows = self._nodes(), defaultdict(list)
        for row, client in enumerate(task.clients):
            rows[nodes[client % len(nodes)]].append(row)
        manifest, inputs = self._experiment.identity
        buffers = [entry.name for entry in self._experiment.network.layout.buffers]
        run = json.dumps({"manifest": manifest.resolved(), "inputs": inputs, "buffers": buffers})
        parts = {node: task.part(own) for node, own in rows.items()}
        self._parts = [
            (Message(pack_task(part, run), node, MessageType.TRAIN), part)
            for node, part in parts.items()
        ]
        return [message for message, _ in self._parts]

    def deliver(self, messages: list[Message]) -> list[Message]:
        """Nodes take turns on the workers, so the time runs from the latest reply.

        A missed deadline fails the run: going on would make its result depend on timing.
        """
        timeout = self._experiment.manifest.deployment.round_timeout
        allowed = timeout * max(len(part.clients) for _, part in self._parts) + self._grace
        waiting, replies, heard = set(self.grid.push_messages(messages)), [], time.monotonic()
        while waiting:
            if time.monotonic() > heard + allowed:
                raise RunError(
                    f"{len(waiting)} of {len(messages)} nodes gave no reply within {allowed:g} s; "
                    "if their clients need longer, raise deployment.round_timeout"
                )
            time.sleep(POLL_SECONDS)
            for reply in self.grid.pull_messages(waiting):
                waiting.discard(reply.metadata.reply_to_message_id)
                replies.append(reply)
                heard = time.monotonic()
        self._grace = 0
        return replies

    def replies(self, task: Task, messages: Iterable[Message]) -> Replies:
        """An error reply may come from the SuperLink, so the sender does not identify it."""
        by_id = {reply.metadata.reply_to_message_id: reply for reply in messages}
        state = self._experiment.definition.returned_state
        return Replies.joined(
            [
                unpack_replies(by_id.get(sent.metadata.message_id), part, state)
                for sent, part in self._parts
            ]
        )

    def summary(self) -> dict[str, Any]:
        return {}

    def _nodes(self) -> list[int]:
        deadline = time.monotonic() + START_SECONDS
        while not (nodes := sorted(self.grid.get_node_ids())):
            if time.monotonic() > deadline:
                raise RunError(f"no node connected within {START_SECONDS} seconds")
            time.sleep(0.1)
        return nodes
