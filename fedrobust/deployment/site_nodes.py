"""The sites as a Flower strategy sees them: a node for each, whose id is the site's.

A site keeps that id when its SuperNode restarts, and the roster beneath sends its message again.
"""

from collections.abc import Iterable
from typing import Any

from flwr.app import Error, Message, MessageType
from flwr.serverapp import Grid

from fedrobust.core.exchange import Rejection, Replies, Task
from fedrobust.deployment.sites import Sites
from fedrobust.engines.flower.records import packed, unpacked
from strategies.screening import UnusableReply, arrays_of

MISSING, MALFORMED = 0, 1


class SiteNodes:
    def __init__(self, grid: Grid, sites: Sites) -> None:
        self.grid, self._sites = grid, sites

    def messages(self, task: Task) -> list[Message]:
        return [
            Message(packed(task.part([row]).arrays()), site, MessageType.TRAIN)
            for row, site in enumerate(task.clients)
        ]

    def deliver(self, messages: list[Message]) -> list[Message]:
        sent = {message.metadata.dst_node_id: message for message in messages}
        answers, rejections = self._sites.ask_to_train(
            sent, lambda own: unpacked(sent[own].content)
        )
        replies = [
            Message(packed({key: own.numpy() for key, own in answer.items()}), reply_to=sent[site])
            for site, answer in answers.items()
        ]
        return replies + [
            Message(Error(MALFORMED if malformed else MISSING, reason), reply_to=sent[site])
            for site, reason, malformed in rejections
        ]

    def replies(self, task: Task, messages: Iterable[Message]) -> Replies:
        by_site = {reply.metadata.src_node_id: reply for reply in messages}
        answers, rejections = {}, []
        for site in task.clients:
            if (reply := by_site.get(site)) and reply.has_error():
                rejections.append(
                    Rejection(site, reply.error.reason or "", reply.error.code == MALFORMED)
                )
                continue
            try:
                answers[site] = arrays_of(reply, self._sites.training_form)
            except UnusableReply as fault:
                rejections.append(fault.of(site))
        return self._sites.replies(task, answers, rejections)

    def summary(self) -> dict[str, Any]:
        return self._sites.summary()
