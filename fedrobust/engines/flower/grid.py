"""Trains clients on the nodes of a Flower `Grid`."""

import json
import time
from collections import defaultdict

from flwr.app import Message, MessageType
from flwr.serverapp import Grid

from fedrobust.core.exchange import Replies, Task
from fedrobust.core.runtime.errors import RunError
from fedrobust.engines.flower.records import pack_task, unpack_replies
from fedrobust.manifest.schema import Manifest

POLL_SECONDS = 0.005
NODE_WAIT_SECONDS = 120


class GridEngine:
    """Deals the clients over whatever nodes exist. Each node gets one message a round."""

    def __init__(self, grid: Grid, manifest: Manifest) -> None:
        self._grid = grid
        self._manifest_json = json.dumps(manifest.resolved())

    def train(self, task: Task) -> Replies:
        nodes = self._nodes()
        rows: dict[int, list[int]] = defaultdict(list)
        for row, client in enumerate(task.clients):
            rows[nodes[client % len(nodes)]].append(row)
        parts = {node: task.part(own) for node, own in rows.items()}
        messages = [
            Message(pack_task(part, self._manifest_json), node, MessageType.TRAIN)
            for node, part in parts.items()
        ]
        waiting = set(self._grid.push_messages(messages))
        # An error reply may come from the SuperLink, so the sender does not identify it.
        replies: dict[str, Message] = {}
        while waiting := waiting - replies.keys():
            time.sleep(POLL_SECONDS)
            for reply in self._grid.pull_messages(waiting):
                replies[reply.metadata.reply_to_message_id] = reply
        return Replies.joined(
            [
                unpack_replies(replies.get(message.metadata.message_id), part)
                for message, part in zip(messages, parts.values(), strict=True)
            ]
        )

    def _nodes(self) -> list[int]:
        deadline = time.monotonic() + NODE_WAIT_SECONDS
        while not (nodes := sorted(self._grid.get_node_ids())):
            if time.monotonic() > deadline:
                raise RunError(f"no node connected within {NODE_WAIT_SECONDS} seconds")
            time.sleep(0.1)
        return nodes
