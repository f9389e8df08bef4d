from flwr.app import Message
from flwr.serverapp import Grid

from fedrobust import RobustStrategy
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
        wanted = [own for own in self._replies if own.metadata.reply_to_message_id in message_ids]
        for reply in wanted[-1:]:
            self._replies.remove(reply)
        return wanted[-1:]

    def _shuffled(self, items):
        return [items[index] for index in self._order.permutation(len(items))]


def watch_the_strategy(monkeypatch):
    """Gives the list that gets each call of the two methods, with its round."""
    calls = []
    for name in ("configure_train", "aggregate_train"):

        def watched(self, round, *arguments, name=name, method=getattr(RobustStrategy, name)):  # noqa: B008
            calls.append((name, round))
            return method(self, round, *arguments)

        monkeypatch.setattr(RobustStrategy, name, watched)
    return calls
