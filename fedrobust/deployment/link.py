"""What a transport gives the server: connections to sites, and news of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

from strategies.screening import UnusableReply


class Admission(NamedTuple):
    """How many sites there are, each one's terms, and the most bytes that a reply may have."""

    sites: int
    terms: Callable[[int], bytes]
    reply_limit: int

    def oversized(self) -> UnusableReply:
        return UnusableReply(f"is larger than the {self.reply_limit} bytes that a reply can need")


@dataclass(frozen=True, eq=False)
class Connection:
    """It takes one request at a time. A site that reconnects has a new one."""

    site: int
    send: Callable[[bytes], None]


class Event(NamedTuple):
    connection: Connection
    what: Literal["joined", "left"] | bytes | UnusableReply


class Link(Protocol):
    def receive(self, seconds: float) -> list[Event]:
        """What has happened, in order. It may wait this long for something to happen."""
        ...
