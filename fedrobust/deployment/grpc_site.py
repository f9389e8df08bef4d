"""A site's end of the gRPC connection."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Protocol

import grpc

from fedrobust.core.runtime.errors import InputError, RunError
from fedrobust.deployment import terms
from fedrobust.deployment.certificates import Keys
from fedrobust.deployment.grpc_link import (
    METHOD,
    OPTIONS,
    SERVICE,
    Oversized,
    frames_of,
    next_message,
    require_address,
)
from fedrobust.deployment.names import site_name

RETRY_SECONDS = 1.0
# gRPC gives a failed handshake no status of its own. Trying again mends neither of these.
HANDSHAKE_FAULTS = {
    "CERTIFICATE_VERIFY_FAILED": "its certificate has expired, or is from another authority than "
    "this site's keys; all parties need keys from one folder of `fedrobust certificates`",
    "Hostname Verification": "its certificate is not for this address; dial a name that "
    "`fedrobust certificates` was given with --host",
}

log = logging.getLogger(__name__)


class Responder(Protocol):
    @property
    def request_limit(self) -> int: ...

    def answer(self, request: bytes) -> bytes: ...


def attend(
    address: str, identity: Keys | int, prepare: Callable[[bytes], Responder], patience: float
) -> None:
    """A site's end: answer requests until the run is over, and reconnect whenever needed.

    `identity` is a client id for plain text. `prepare` gets each connection's terms.
    """
    require_address(address)
    final = (grpc.StatusCode.PERMISSION_DENIED, grpc.StatusCode.OUT_OF_RANGE)
    lost_at, shown = time.monotonic(), None
    while True:
        greeted = False
        try:
            with opened_stream(address, identity) as (frames, send):
                if (message := next_message(frames, terms.MAX_BYTES)) is None:
                    return
                greeted, site = True, prepare(message)
                send(b"")
                log.info("connected to %s", address)
                while (request := next_message(frames, site.request_limit)) is not None:
                    send(site.answer(request))
                return
        except Oversized:
            raise RunError(f"{address} sent more than its model can need") from None
        except grpc.RpcError as error:
            code, details = error.code(), error.details() or ""
            cause = f"{details!r:.300}"
        if code is grpc.StatusCode.ABORTED:
            raise RunError(f"{address}: {cause}")
        for sign, fault in HANDSHAKE_FAULTS.items():
            if sign in details:
                raise InputError(f"{address}: {fault}")
        if code in final:
            raise RunError(f"{address} refused this site: {cause}")
        if greeted:
            lost_at, shown = time.monotonic(), None
        if time.monotonic() - lost_at >= patience:
            raise RunError(f"no connection to {address} for {patience:g} s: {cause}")
        if cause != shown:
            log.warning("no connection to %s, and trying again: %s", address, shown := cause)
        time.sleep(RETRY_SECONDS)


@contextmanager
def opened_stream(
    address: str, identity: Keys | int
) -> Iterator[tuple[Iterator[bytes], Callable[[bytes], None]]]:
    """The frames that come in, and a function that sends a message."""
    if isinstance(identity, Keys):
        tls = grpc.ssl_channel_credentials(identity.authority, identity.key, identity.certificate)
        channel, metadata = grpc.secure_channel(address, tls, OPTIONS), []
    else:
        channel, metadata = grpc.insecure_channel(address, OPTIONS), [("site", site_name(identity))]
    outbox: SimpleQueue[bytes | None] = SimpleQueue()
    outgoing = (frame for message in iter(outbox.get, None) for frame in frames_of(message))
    try:
        with channel:
            call = channel.stream_stream(f"/{SERVICE}/{METHOD}")
            yield call(outgoing, metadata=metadata), outbox.put
    finally:
        outbox.put(None)
