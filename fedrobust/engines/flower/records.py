"""A task and its replies as Flower records."""

import json
from typing import Any

import numpy as np
import torch
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, RecordDict

from fedrobust.core.exchange import Rejection, Replies, Task
from strategies.screening import UnusableReply, arrays_of


def _array_record(arrays: dict[str, np.ndarray]) -> ArrayRecord:
    return ArrayRecord({key: Array(array) for key, array in arrays.items()})


def pack_task(task: Task, manifest_json: str) -> RecordDict:
    details = {"round": task.round, "clients": task.clients, "lr": task.lr, "fresh": task.fresh}
    config = ConfigRecord({"manifest": manifest_json, "task": json.dumps(details)})
    return RecordDict({"arrays": _array_record(task.arrays()), "config": config})


def manifest_json_of(content: RecordDict) -> str:
    return str(content.config_records["config"]["manifest"])


def unpack_task(content: RecordDict, device: torch.device) -> Task:
    arrays = {key: array.numpy() for key, array in content.array_records["arrays"].items()}
    details = json.loads(str(content.config_records["config"]["task"]))
    return Task.from_arrays(arrays, device, **details)


def pack_replies(replies: Replies) -> RecordDict:
    arrays = {"updates": replies.updates.cpu().numpy(), "losses": replies.losses.cpu().numpy()}
    config = ConfigRecord({"rejections": json.dumps(replies.rejections)})
    return RecordDict({"arrays": _array_record(arrays), "config": config})


def unpack_replies(reply: Message | None, task: Task) -> Replies:
    """Never raises: what a node sends can only cost its own clients their place in the round."""
    like = task.weights[:0].cpu().numpy().dtype.type(0)
    try:
        rejections = _rejections(reply, task)
        refused = {rejection.client for rejection in rejections}
        clients = [client for client in task.clients if client not in refused]
        expected = {
            "updates": np.broadcast_to(like, (len(clients), len(task.weights))),
            "losses": np.broadcast_to(like, len(clients)),
        }
        updates, losses = (t.to(task.weights.device) for t in arrays_of(reply, expected).values())
    except UnusableReply as fault:
        return Replies.refused(task.weights, [fault.of(client) for client in task.clients])
    return Replies(clients, updates, losses, rejections)


def _rejections(reply: Message | None, task: Task) -> list[Rejection]:
    if reply is None or reply.has_error():
        return []
    try:
        listed: Any = json.loads(str(reply.content.config_records["config"]["rejections"]))
        faults = {client: UnusableReply(str(why), bool(bad)) for client, why, bad in listed}
    except KeyError, TypeError, ValueError, RecursionError:
        raise UnusableReply("lacks a readable list of rejections") from None
    return [faults[client].of(client) for client in task.clients if client in faults]
