"""Requests and replies: named arrays in the safetensors format, on either transport.

A request has a `ticket`, which its reply repeats. A reply holds numbers only.
"""

from collections.abc import Mapping
from enum import IntEnum

import numpy as np
import safetensors.numpy
from torch import Tensor

from strategies.screening import UnusableReply, matching

Arrays = dict[str, np.ndarray]

FAILED = b"failed"
HEADER_BYTES = 4096


class Kind(IntEnum):
    SIZE = 0
    TRAIN = 1
    EVALUATE = 2


def whole(value: int) -> np.ndarray:
    return np.array([value], np.int64)


def encoded(arrays: Mapping[str, np.ndarray]) -> bytes:
    return safetensors.numpy.save({key: np.ascontiguousarray(a) for key, a in arrays.items()})


def decoded(message: bytes) -> Arrays:
    return safetensors.numpy.load(message)


def read_reply(message: bytes, ticket: int, form: Arrays) -> dict[str, Tensor]:
    """Its arrays, which must have the keys, shapes and dtypes of `form`."""
    if message == FAILED:
        raise UnusableReply("the site failed; its own log has the cause", malformed=False)
    try:
        arrays = decoded(message)
    except Exception:  # Crafted bytes raise many kinds.
        raise UnusableReply("is not a readable message") from None
    tensors = matching(arrays, {**form, "ticket": whole(ticket)})
    if tensors.pop("ticket").item() != ticket:
        raise UnusableReply("answers another request")
    return tensors
