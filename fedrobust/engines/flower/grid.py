"""Simulated nodes. Each hosts any number of clients, and gets one message a round."""

import json
import time
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import loky
from flwr.app import Message, MessageType
from flwr.serverapp import Grid

from fedrobust.core.exchange import Replies, Task
from fedrobust.core.runtime.errors import InputError, RunError
from fedrobust.engines.flower.records import pack_task, unpack_replies
from fedrobust.federation.experiment import Experiment

POLL_SECONDS = 0.005
MESSAGES_PER_POLL = 4
START_SECONDS = 120


class SimulatedNodes:
    """`limit` is the most nodes that get clients."""

    def __init__(self, grid: Grid, experiment: Experiment, limit: int | None = None) -> None:
        self.grid, self._experiment, self._limit = grid, experiment, limit
        self._parts: list[tuple[Message, Task]] = []
        self._grace = min(START_SECONDS, experiment.manifest.deployment.join_timeout)

    def messages(self, task: Task) -> list[Message]:
        nodes, rows = node_ids(self.grid)[: self._limit], defaultdict(list)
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
            # Asking takes time for each message, in the process that also carries them.
            time.sleep(POLL_SECONDS * (1 + len(waiting) // MESSAGES_PER_POLL))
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


def node_ids(grid: Grid) -> list[int]:
    deadline = time.monotonic() + START_SECONDS
    while not (nodes := sorted(grid.get_node_ids())):
        if time.monotonic() > deadline:
            raise RunError(f"no node connected within {START_SECONDS} seconds")
        time.sleep(0.1)
    return nodes


def nodes_to_use(grid: Grid, asked: object) -> int:
    """No more than one a core can run at once, and the others would only add messages."""
    if type(asked) is not int or asked < 0:
        raise InputError(f"nodes: expected a whole number, or 0 for one a core; got {asked!r}")
    if not asked and (cores := loky.cpu_count()) < len(node_ids(grid)):
        print(
            f"The clients share {cores} of the simulated nodes, one a core. To give each client "
            "a node, set `nodes` in the run config to the number of nodes.",
            flush=True,
        )
    return asked or loky.cpu_count()
