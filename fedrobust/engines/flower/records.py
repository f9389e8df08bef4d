"""A task and its replies as Flower records."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, RecordDict

from fedrobust.core.exchange import Arrays, Rejection, Replies, State, Task
from strategies.screening import UnusableReply, arrays_of


def packed(arrays: Mapping[str, np.ndarray], **config: str) -> RecordDict:
    record = ArrayRecord({key: Array(array) for key, array in arrays.items()})
    return RecordDict({"arrays": record, "config": ConfigRecord(dict(config))})


def unpacked(content: RecordDict) -> Arrays:
    return {key: array.numpy() for key, array in content.array_records["arrays"].items()}


def pack_task(task: Task, run: str) -> RecordDict:
    return packed(task.arrays(), run=run)


def run_of(content: RecordDict) -> str:
    return str(content.config_records["config"]["run"])


def pack_replies(replies: Replies) -> RecordDict:
    return packed(replies.arrays(), rejections=json.dumps(replies.rejections))


def unpack_replies(reply: Message | None, task: Task, state: State) -> Replies:
    """Never raises: what a node sends can only cost its own clients their place in the round."""
    try:
        rejections = _rejections(reply, task)
        refused = {rejection.client for rejection in rejections}
        if not (clients := [client for client in task.clients if client not in refused]):
            return Replies.refused(task.weights, rejections)
        tensors = arrays_of(reply, Replies.form(len(clients), task.weights, state))
    except UnusableReply as fault:
        return Replies.refused(task.weights, [fault.of(client) for client in task.clients])
    return replace(
        Replies.from_tensors(clients, tensors, task.weights.device), rejections=rejections
    )


def _rejections(reply: Message | None, task: Task) -> list[Rejection]:
    if reply is None or reply.has_error():
        return []
    try:
        listed: Any = json.loads(str(reply.content.config_records["config"]["rejections"]))
        faults = {client: UnusableReply(str(why), bool(bad)) for client, why, bad in listed}
    except KeyError, TypeError, ValueError, RecursionError:
        raise UnusableReply("lacks a readable list of rejections") from None
    return [faults[client].of(client) for client in task.clients if client in faults]
