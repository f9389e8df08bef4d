"""Checks that every reply passes before any rule sees it."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from flwr.app import Message
from torch import Tensor

from fedrobust.core.exchange import Rejection, Replies

NON_FINITE = "holds a NaN or infinite value"
MAX_REASON_LENGTH = 300


class UnusableReply(Exception):
    def __init__(self, reason: str, malformed: bool = True) -> None:
        super().__init__(reason)
        self.malformed = malformed

    def of(self, client: int) -> Rejection:
        reason = str(self)
        if len(reason) > MAX_REASON_LENGTH:
            half = MAX_REASON_LENGTH // 2
            reason = f"{reason[:half]} ... {reason[-half:]}"
        return Rejection(client, reason, self.malformed)


def arrays_of(reply: Message | None, expected: Mapping[str, np.ndarray]) -> dict[str, Tensor]:
    """The reply's arrays, which must have the keys, shapes and dtypes of `expected`."""
    if reply is None:
        raise UnusableReply("no reply", malformed=False)
    if reply.has_error():
        raise UnusableReply(f"error: {reply.error.reason}", malformed=False)
    records = list(reply.content.array_records.values())
    if len(records) != 1:
        raise UnusableReply(f"has {len(records)} array records, expected 1")
    try:
        arrays = {key: array.numpy() for key, array in records[0].items()}
    except Exception as error:  # NumPy's parser raises many kinds on crafted bytes.
        raise UnusableReply(f"holds an unreadable array ({error})") from None
    return matching(arrays, expected)


def matching(arrays: Mapping[str, object], expected: Mapping[str, np.ndarray]) -> dict[str, Tensor]:
    if odd := sorted(arrays.keys() ^ expected.keys()):
        raise UnusableReply(f"has missing or extra keys {odd}")
    tensors = {}
    for key, like in expected.items():
        array = arrays[key]
        if not isinstance(array, np.ndarray):
            raise UnusableReply(f"{key} is not an array")
        if array.shape != like.shape:
            raise UnusableReply(f"{key} has shape {array.shape}, expected {like.shape}")
        if array.dtype != like.dtype:
            raise UnusableReply(f"{key} has dtype {array.dtype}, expected {like.dtype}")
        tensors[key] = torch.from_numpy(np.require(array, requirements=["C", "W"]))
    return tensors


def all_finite(values: Tensor) -> bool:
    """A sum is the cheapest pass that any NaN or infinity spoils, but so does an overflow."""
    is_vector = values.ndim == 1 and values.dtype is torch.float32
    total = values.dot(values) if is_vector else values.sum()  # `dot` has the lower fixed cost.
    return math.isfinite(total.item()) or bool(values.isfinite().all())


def finite_only(replies: Replies) -> Replies:
    tensors = (replies.updates, *replies.state.values())
    if all(map(all_finite, tensors)):
        return replies
    finite = [all(map(all_finite, rows)) for rows in zip(*tensors, strict=True)]
    verdicts = zip(replies.clients, finite, strict=True)
    rejections = [Rejection(client, NON_FINITE, True) for client, ok in verdicts if not ok]
    kept = replies.part([row for row, ok in enumerate(finite) if ok])
    return replace(kept, rejections=sorted([*replies.rejections, *rejections]))
