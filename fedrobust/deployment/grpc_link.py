"""Long-lived gRPC connections. Each site dials out, and keeps one stream open.

The server sends a briefing, and the site an empty message once it is ready. Requests and replies
then alternate. A message travels as frames, of which only the last is short, so that it can have
any size and yet be refused as soon as it is too large.
"""

import logging
import re
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any, Protocol

import grpc

from fedrobust.core.runtime.errors import InputError, RunError
from fedrobust.deployment import briefing
from fedrobust.deployment.certificates import Keys
from fedrobust.deployment.link import Connection, Event, Terms
from fedrobust.deployment.names import client_named, site_name

SERVICE, METHOD = "fedrobust.Deployment", "Join"
FRAME_BYTES = 1 << 20
SPARE_THREADS = 8
RETRY_SECONDS = 1.0
FAREWELL_SECONDS = 5.0
ADDRESS = re.compile(r"(\[[\w:.%]+\]|[\w.-]+):(?P<port>[0-9]{1,5})")
OPTIONS = (
    ("grpc.max_receive_message_length", FRAME_BYTES),
    ("grpc.compression_enabled_algorithms_bitset", 1),  # Only "none": no frame can inflate.
    ("grpc.keepalive_time_ms", 20_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.ping_timeout_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
    ("grpc.so_reuseport", 0),
    ("grpc.use_local_subchannel_pool", 1),
)

log = logging.getLogger(__name__)


class Oversized(Exception):
    pass


def frames_of(message: bytes) -> Iterator[bytes]:
    return (message[at : at + FRAME_BYTES] for at in range(0, len(message) + 1, FRAME_BYTES))


def next_message(frames: Iterator[bytes], limit: int) -> bytes | None:
    """None at the end of the stream."""
    parts: list[bytes] = []
    for frame in frames:
        if len(parts) * FRAME_BYTES + len(frame) > limit:
            raise Oversized
        parts.append(frame)
        if len(frame) < FRAME_BYTES:
            return b"".join(parts)
    return None


def _require_address(address: str) -> None:
    match = ADDRESS.fullmatch(address)
    if not match or int(match["port"]) > 65535:
        raise InputError(f"{address}: expected HOST:PORT, such as 127.0.0.1:9400")


class GrpcLink:
    """The server's end. Without `keys` it is plain text, and takes a site's word for its name."""

    def __init__(self, address: str, keys: Keys | None, terms: Terms) -> None:
        _require_address(address)
        self._terms, self._secure = terms, keys is not None
        self._events: SimpleQueue[Event] = SimpleQueue()
        self._outboxes: dict[int, SimpleQueue[bytes | None]] = {}
        self._lock = threading.Lock()
        self._dismissed = False
        methods = {METHOD: grpc.stream_stream_rpc_method_handler(self._attend)}
        self._server = grpc.server(
            ThreadPoolExecutor(terms.sites + SPARE_THREADS),
            [grpc.method_handlers_generic_handler(SERVICE, methods)],
            options=OPTIONS,
        )
        try:
            if keys is None:
                port = self._server.add_insecure_port(address)
            else:
                pair = (keys.key, keys.certificate)
                tls = grpc.ssl_server_credentials([pair], keys.authority, require_client_auth=True)
                port = self._server.add_secure_port(address, tls)
        except RuntimeError:
            raise InputError(f"{address}: is in use, or is no address of this machine") from None
        self.address = f"{address.rpartition(':')[0]}:{port}"

    @contextmanager
    def listening(self) -> Iterator[None]:
        """After an error the sites are not dismissed, so they wait for the server to resume."""
        self._server.start()
        try:
            yield
            with self._lock:
                self._dismissed = True
                for outbox in self._outboxes.values():
                    outbox.put(None)
        finally:
            self._server.stop(FAREWELL_SECONDS if self._dismissed else 0).wait()

    def receive(self, seconds: float) -> list[Event]:
        events = []
        with suppress(Empty):
            events.append(self._events.get(timeout=seconds))
        return events + [self._events.get() for _ in range(self._events.qsize())]

    def _attend(self, frames: Iterator[bytes], context: Any) -> Iterator[bytes]:
        outbox: SimpleQueue[bytes | None] = SimpleQueue()
        connection = self._admit(context, outbox)
        try:
            yield from frames_of(self._terms.briefing(connection.site))
            if next_message(frames, 0) is None:
                return
            with self._lock:
                if self._outboxes.get(connection.site) is outbox:
                    self._events.put(Event(connection, "joined"))
            while (request := outbox.get()) is not None:
                yield from frames_of(request)
                del request
                if (reply := next_message(frames, self._terms.reply_limit)) is None:
                    return
                self._events.put(Event(connection, reply))
                del reply
        except Oversized:
            fault = self._terms.oversized()
            self._events.put(Event(connection, fault))
            context.abort(grpc.StatusCode.OUT_OF_RANGE, f"the message {fault}")

    def _admit(self, context: Any, outbox: SimpleQueue[bytes | None]) -> Connection:
        def refuse(code: grpc.StatusCode, why: str) -> None:
            log.warning("refused %s: %s", context.peer(), why)
            context.abort(code, why)

        name, count = self._name(context), self._terms.sites
        if (site := client_named(name, count)) is None:
            known = f"{site_name(0)} to {site_name(count - 1)}"
            refuse(grpc.StatusCode.PERMISSION_DENIED, f"{name!r:.60} is none of {known}")
        assert site is not None
        with self._lock:
            if self._outboxes.setdefault(site, outbox) is not outbox:
                refuse(grpc.StatusCode.ALREADY_EXISTS, f"{name} is connected already")
            if self._dismissed:
                outbox.put(None)
        connection = Connection(site, outbox.put)

        def release() -> None:
            with self._lock:
                del self._outboxes[site]
                self._events.put(Event(connection, "left"))
            outbox.put(None)

        if not context.add_callback(release):
            release()
        return connection

    def _name(self, context: Any) -> str:
        if self._secure:
            names = context.auth_context().get("x509_common_name", ())
            return b" ".join(names).decode(errors="replace")
        return str(dict(context.invocation_metadata()).get("site", ""))


class Responder(Protocol):
    @property
    def request_limit(self) -> int: ...

    def answer(self, request: bytes) -> bytes: ...


def attend(
    address: str, identity: Keys | int, prepare: Callable[[bytes], Responder], patience: float
) -> None:
    """A site's end: answer requests until the run is over, and reconnect whenever needed.

    `identity` is a client id for plain text. `prepare` gets each connection's briefing.
    """
    _require_address(address)
    final = (grpc.StatusCode.PERMISSION_DENIED, grpc.StatusCode.OUT_OF_RANGE)
    lost_at, shown = time.monotonic(), None
    while True:
        greeted = False
        try:
            with opened_stream(address, identity) as (frames, send):
                if (message := next_message(frames, briefing.MAX_BYTES)) is None:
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
            code, cause = error.code(), f"{error.details()!r:.300}"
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
