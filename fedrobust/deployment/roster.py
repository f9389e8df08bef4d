"""Which sites are there, and how long the server waits for them. It serves every transport."""

import logging
import time
from collections.abc import Callable, Collection

from torch import Tensor

from fedrobust.core.exchange import Arrays, Rejection
from fedrobust.deployment.link import Connection, Link
from fedrobust.deployment.messages import encoded, read_reply, whole
from fedrobust.deployment.names import site_name
from fedrobust.manifest.schema import Manifest
from strategies.screening import UnusableReply

REMINDER_SECONDS = 30.0
Answers = dict[int, dict[str, Tensor]]

log = logging.getLogger(__name__)


class Roster:
    """A site that misses a deadline is absent, and delays no one until it is heard from again."""

    def __init__(self, link: Link, manifest: Manifest) -> None:
        self._link, self._settings = link, manifest.deployment
        self.everyone = range(manifest.clients.count)
        self._connections: dict[int, Connection] = {}
        self._tickets: dict[int, int] = {}
        self._absent = set(self.everyone)
        self._ticket = 0

    def gather(self, quorum: int) -> None:
        """Wait for every site or, after the join timeout, for a quorum of them."""
        reminded = time.monotonic()
        deadline = reminded + self._settings.join_timeout
        while missing := [site for site in self.everyone if site not in self._connections]:
            now = time.monotonic()
            names = ", ".join(map(site_name, missing))
            if now >= deadline and len(self._connections) >= quorum:
                log.warning("starting without %s", names)
                return
            if now >= reminded + REMINDER_SECONDS:
                log.warning("waiting for %s", names)
                reminded = now
            self._listen(min(REMINDER_SECONDS, deadline - now if now < deadline else 1))

    def ask(
        self, sites: Collection[int], request: Callable[[int], Arrays], form: Arrays, needed: int
    ) -> tuple[Answers, list[Rejection]]:
        """Each site gives one answer of this form, or is rejected.

        A site that reconnects in time is asked again. Absent ones are awaited only while there
        are fewer than `needed` answers.
        """
        self._ticket += 1
        deadline = time.monotonic() + self._settings.round_timeout
        unanswered, answers, rejections = set(sites), Answers(), []
        self._listen(0)
        while unanswered and (left := deadline - time.monotonic()) > 0:
            if unanswered <= self._absent and len(answers) >= needed:
                break
            for site in sorted((unanswered & self._connections.keys()) - self._tickets.keys()):
                self._tickets[site] = self._ticket
                message = encoded(request(site) | {"ticket": whole(self._ticket)})
                self._connections[site].send(message)
            for site, reply in self._listen(left):
                unanswered.remove(site)
                try:
                    if isinstance(reply, UnusableReply):
                        raise reply
                    answers[site] = read_reply(reply, self._ticket, form)
                except UnusableReply as fault:
                    rejections.append(fault.of(site))
        rejections += [Rejection(site, self._give_up_on(site), False) for site in unanswered]
        return dict(sorted(answers.items())), sorted(rejections)

    def _give_up_on(self, site: int) -> str:
        reason = f"no reply within {self._settings.round_timeout:g} s"
        if site not in self._connections:
            reason = "not connected"
        elif site in self._absent:
            reason = "still at work on an earlier request"
        if site not in self._absent:
            log.warning("going on without %s: %s", site_name(site), reason)
            self._absent.add(site)
        return reason

    def _listen(self, seconds: float) -> list[tuple[int, bytes | UnusableReply]]:
        """The replies to the current request. A late reply only frees its site for the next."""
        replies = []
        for connection, what in self._link.receive(seconds):
            site = connection.site
            if what == "joined":
                self._connections[site] = connection
                self._absent.discard(site)
            elif self._connections.get(site) is not connection:
                continue
            ticket = self._tickets.pop(site, None)
            if isinstance(what, str):
                log.info("%s %s", site_name(site), what)
                if what == "left":
                    del self._connections[site]
                continue
            if site in self._absent:
                log.info("%s is back", site_name(site))
                self._absent.remove(site)
            if ticket == self._ticket:
                replies.append((site, what))
        return replies
