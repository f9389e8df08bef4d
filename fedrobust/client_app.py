"""The Flower ClientApp. A simulated node hosts any clients, and a deployed one is a site."""

import json
from functools import lru_cache

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from fedrobust.core.exchange import Task
from fedrobust.core.runtime.errors import InputError
from fedrobust.core.runtime.tuning import tuned
from fedrobust.deployment import flower_link
from fedrobust.engines.flower.records import pack_replies, run_of, unpacked
from fedrobust.engines.local import LocalEngine
from fedrobust.federation.definition import Definition
from fedrobust.federation.experiment import Experiment
from fedrobust.manifest.loading import load_manifest
from fedrobust.storage.identity import other_inputs

app = ClientApp()


@lru_cache(maxsize=1)
def _hosted(run: str, device: str) -> tuple[Definition, LocalEngine]:
    """Cached here, because a node's `Context` would carry the data along with every message."""
    told = json.loads(run)
    experiment = Experiment(load_manifest(told["manifest"]), device)
    if cause := other_inputs(told["inputs"], experiment.identity.inputs):
        raise InputError(f"this node's files differ from the server's, which has a run {cause}")
    experiment.network.carry(told["buffers"])
    return experiment.definition, LocalEngine(experiment.clients)


@app.train()
def train(message: Message, context: Context) -> Message:
    if "data" in context.node_config:
        raise InputError("this node is a site and takes no part in a simulation; set sites=true")
    definition, engine = _hosted(run_of(message.content), str(context.run_config["device"]))
    with tuned(definition.prefers_one_thread):
        replies = engine.answer(Task.from_arrays(unpacked(message.content), definition.device))
    return Message(pack_replies(replies), reply_to=message)


@app.train(flower_link.ACTION)
def serve_site(message: Message, context: Context) -> Message:
    return flower_link.reply_to(message, context.node_config)
