from flwr.app import Message
from flwr.serverapp import Grid

from fedrobust.core.runtime.seeds import stream


class FakeGrid(Grid):
    """Each node is a function from a message to a reply's content, an error, or None."""

    set_run = run = create_message = None

    def __init__(self, nodes, order=0):
        self.nodes = nodes if isinstance(nodes, dict) else dict(enumerate(nodes))
        self.sent, self._replies = [], []
        self._order = stream(order, "arrival")

    def get_node_ids(self):
        return self._shuffled(list(self.nodes))

    def send_and_receive(self, messages, *, timeout=None):
        messages = list(messages)
        self.sent += messages
        answers = [(self.nodes[m.metadata.dst_node_id](m), m) for m in messages]
        replies = [Message(answer, reply_to=m) for answer, m in answers if answer is not None]
        return iter(self._shuffled(replies))

    def push_messages(self, messages):
        for number, message in enumerate(messages, len(self.sent)):
            message.metadata.__dict__["_message_id"] = str(number)
        self._replies += list(self.send_and_receive(messages))
        return [message.metadata.message_id for message in messages]

    def pull_messages(self, message_ids):
        return [self._replies.pop()] if self._replies else []

    def _shuffled(self, items):
        return [items[index] for index in self._order.permutation(len(items))]
