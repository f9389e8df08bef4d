"""Long-lived gRPC connections. Each site dials out, and keeps one stream open.

The server sends its terms, and the site an empty message once it is ready. Requests and replies
then alternate. A message travels as frames, of which only the last is short, so that it can have
any size and yet be refused as soon as it is too large.
"""

import logging
import re
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

import grpc

from fedrobust.core.runtime.errors import DiskError, InputError
from fedrobust.deployment.certificates import Keys
from fedrobust.deployment.link import Admission, Connection, Event
from fedrobust.deployment.names import client_named, site_name

SERVICE, METHOD = "fedrobust.Deployment", "Join"
FRAME_BYTES = 1 << 20
SPARE_THREADS = 8
FAREWELL_SECONDS = 3.0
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


class Ending(NamedTuple):
    """How a stream ends."""

    code: grpc.StatusCode = grpc.StatusCode.OK
    why: str = ""


CLOSED = Ending(grpc.StatusCode.UNAVAILABLE, "the stream was closed")
Outbox = SimpleQueue[bytes | Ending]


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


def require_address(address: str) -> None:
    match = ADDRESS.fullmatch(address)
    if not match or int(match["port"]) > 65535:
        raise InputError(f"{address}: expected HOST:PORT, such as 127.0.0.1:9400")


class GrpcLink:
    """The server's end. Without `keys` it is plain text, and takes a site's word for its name."""

    def __init__(self, address: str, keys: Keys | None, admission: Admission) -> None:
        require_address(address)
        self._admission, self._secure = admission, keys is not None
        self._events: SimpleQueue[Event] = SimpleQueue()
        self._outboxes: dict[int, Outbox] = {}
        self._lock = threading.Lock()
        self._ending: Ending | None = None
        self._unaware = set(range(admission.sites))
        methods = {METHOD: grpc.stream_stream_rpc_method_handler(self._attend)}
        self._server = grpc.server(
            ThreadPoolExecutor(admission.sites + SPARE_THREADS),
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
        """The sites are told when the run ends or fails. If it is only held up, they wait."""
        self._server.start()
        try:
            yield
            self._dismiss(Ending())
        except InputError, DiskError:
            raise
        except Exception:
            self._dismiss(Ending(grpc.StatusCode.ABORTED, "the run failed; its log has the cause"))
            raise
        finally:
            self._server.stop(FAREWELL_SECONDS if self._ending else 0).wait()

    def _dismiss(self, ending: Ending) -> None:
        """It lingers for any site that is between two attempts to connect."""
        with self._lock:
            self._ending = ending
            self._unaware -= self._outboxes.keys()
            for outbox in self._outboxes.values():
                outbox.put(ending)
        deadline = time.monotonic() + FAREWELL_SECONDS
        while self._unaware and time.monotonic() < deadline:
            time.sleep(0.05)

    def receive(self, seconds: float) -> list[Event]:
        events = []
        with suppress(Empty):
            events.append(self._events.get(timeout=seconds))
        return events + [self._events.get() for _ in range(self._events.qsize())]

    def _attend(self, frames: Iterator[bytes], context: Any) -> Iterator[bytes]:
        """Another thread reads, so that the stream can end while its site is still at work."""
        outbox = Outbox()
        connection = self._admit(context, outbox)
        reader = ThreadPoolExecutor(1)
        try:
            if self._ending is None:
                yield from frames_of(self._admission.terms(connection.site))
                reader.submit(self._read, frames, connection, outbox, True)
            while not isinstance(request := outbox.get(), Ending):
                yield from frames_of(request)
                del request
                reader.submit(self._read, frames, connection, outbox, False)
            if request.code is not grpc.StatusCode.OK:
                context.abort(*request)
        finally:
            reader.shutdown(wait=False)

    def _read(
        self, frames: Iterator[bytes], connection: Connection, outbox: Outbox, is_first: bool
    ) -> None:
        """One message. The first is empty, and says that the site is ready."""
        try:
            message = next_message(frames, 0 if is_first else self._admission.reply_limit)
        except Oversized:
            fault = self._admission.oversized()
            self._events.put(Event(connection, fault))
            return outbox.put(Ending(grpc.StatusCode.OUT_OF_RANGE, f"the message {fault}"))
        except grpc.RpcError:
            message = None
        with self._lock:
            if message is None:
                outbox.put(CLOSED)
            elif self._outboxes.get(connection.site) is outbox:
                self._events.put(Event(connection, "joined" if is_first else message))

    def _admit(self, context: Any, outbox: Outbox) -> Connection:
        def refuse(code: grpc.StatusCode, why: str) -> None:
            log.warning("refused %s: %s", context.peer(), why)
            context.abort(code, why)

        name, count = self._name(context), self._admission.sites
        if (site := client_named(name, count)) is None:
            known = f"{site_name(0)} to {site_name(count - 1)}"
            refuse(grpc.StatusCode.PERMISSION_DENIED, f"{name!r:.60} is none of {known}")
        assert site is not None
        with self._lock:
            if self._outboxes.setdefault(site, outbox) is not outbox:
                refuse(grpc.StatusCode.ALREADY_EXISTS, f"{name} is connected already")
            if self._ending:
                self._unaware.discard(site)
                outbox.put(self._ending)
        connection = Connection(site, outbox.put)

        def release() -> None:
            with self._lock:
                del self._outboxes[site]
                self._events.put(Event(connection, "left"))
            outbox.put(CLOSED)

        if not context.add_callback(release):
            release()
        return connection

    def _name(self, context: Any) -> str:
        if self._secure:
            names = context.auth_context().get("x509_common_name", ())
            return b" ".join(names).decode(errors="replace")
        return str(dict(context.invocation_metadata()).get("site", ""))
