"""The Flower ClientApp. A simulated node hosts any clients, and a deployed one is a site."""

import json
from functools import lru_cache

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from fedrobust.core.runtime.errors import InputError
from fedrobust.core.runtime.tuning import tuned
from fedrobust.deployment import flower_link
from fedrobust.engines.flower.records import manifest_json_of, pack_replies, unpack_task
from fedrobust.engines.local import LocalEngine
from fedrobust.federation.experiment import Experiment
from fedrobust.manifest.loading import load_manifest

app = ClientApp()


@lru_cache(maxsize=1)
def _experiment(manifest_json: str, device: str) -> Experiment:
    """Cached here, because a node's `Context` would carry the data along with every message."""
    return Experiment(load_manifest(json.loads(manifest_json)), device)


@app.train()
def train(message: Message, context: Context) -> Message:
    if "data" in context.node_config:
        raise InputError("this node is a site and takes no part in a simulation; set sites=true")
    experiment = _experiment(manifest_json_of(message.content), str(context.run_config["device"]))
    task = unpack_task(message.content, experiment.device)
    engine = LocalEngine(experiment.clients)
    with tuned(experiment.prefers_one_thread):
        replies = engine.fit(task) if len(task.clients) == 1 else engine.train(task)
    return Message(pack_replies(replies), reply_to=message)


@app.train(flower_link.ACTION)
def serve_site(message: Message, context: Context) -> Message:
    return flower_link.reply_to(message, context.node_config)
