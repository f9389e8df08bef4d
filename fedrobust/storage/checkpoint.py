"""A checkpoint's bytes. Those of format 1 are read as the current format has them."""

import json
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from fedrobust.core.exchange import STATE
from fedrobust.core.gradients.network import Network
from fedrobust.core.models.layout import Layout
from fedrobust.core.models.trial import named_tensors
from fedrobust.core.runtime.errors import InputError

BUFFERS = "buffers"


def tensor_bytes(tensors: Mapping[str, Tensor]) -> bytes:
    """safetensors refuses tensors that share memory, so then they are copied."""
    shared = len({own.untyped_storage().data_ptr() for own in tensors.values()}) < len(tensors)
    return safetensors.torch.save(
        {key: own.to("cpu", copy=shared).contiguous() for key, own in tensors.items()}
    )


def read_tensors(path: Path, device: torch.device) -> dict[str, Tensor]:
    try:
        tensors = safetensors.torch.load(path.read_bytes())
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"{path}: cannot be read ({error})") from None
    return {key: tensor.to(device, copy=True) for key, tensor in tensors.items()}


def checkpoint_bytes(state: Mapping[str, Tensor], layout: Layout) -> bytes:
    """It names the buffers among its weights."""
    names = json.dumps([entry.name for entry in layout.buffers]).encode()
    return tensor_bytes({**state, BUFFERS: torch.tensor(list(names), dtype=torch.uint8)})


def read_checkpoint(path: Path, network: Network) -> dict[str, Tensor]:
    """The network is made to carry the same buffers as the checkpoint."""
    state = read_tensors(path, network.device)
    if BUFFERS in state:
        network.carry(json.loads(bytes(state.pop(BUFFERS).tolist())))
    elif "weights" in state:
        state = _migrated(state, network)
    if len(state.get("weights", ())) != network.layout.size:
        raise InputError(f"{path}: does not fit the model")
    return state


def _migrated(state: dict[str, Tensor], network: Network) -> dict[str, Tensor]:
    """Format 1's weights held the fixed tensors too. Any that has moved stays among the weights."""
    names = {id(own): name for name, own in named_tensors(network.module).items()}
    saved = network.module.state_dict(keep_vars=True).values()
    tensors = {names[id(own)]: own for own in saved if id(own) in names}
    old = Layout(tensors, tensors.keys() - {entry.name for entry in network.layout.parameters})
    if old.size != len(state["weights"]):
        return {}
    values = old.unflatten(state["weights"])
    moved = [
        name for name, own in network.tensors.fixed.items() if not torch.equal(values[name], own)
    ]
    network.carry([*(entry.name for entry in network.layout.buffers), *moved])
    weights = network.layout.flatten(network.layout.unflatten(network.initial_weights) | values)
    state = {key.replace("tally/", "totals/"): own for key, own in state.items()}
    if "momenta/rows" in state:
        state[f"clients/{STATE}momentum"] = state.pop("momenta/rows")[:, : old.parameter_count]
        state["clients/started"] = state.pop("momenta/started")
    if "public/momentum" in state:
        state[f"public/{STATE}momentum"] = state.pop("public/momentum")[:, : old.parameter_count]
        state["public/started"] = torch.tensor([0])
    return state | {"weights": weights}
