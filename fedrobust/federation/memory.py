"""Estimates a run's memory on top of its loaded data, so that a hopeless one never starts."""

from typing import Any

import torch
from torch import Tensor

from clients.attacks.updates import UpdateAttack
from fedrobust.core.gradients.network import Network
from fedrobust.core.runtime.capacity import free_bytes, in_units
from fedrobust.core.runtime.errors import InputError
from fedrobust.federation.experiment import Experiment

# Writing or reading a checkpoint holds its tensors three times.
CHECKPOINT_COPIES = 3
# Local weights, their velocity, and the updates of this round and the last.
SGD_COPIES = 4
SMALL_BATCH = 16


def memory_needs(experiment: Experiment) -> dict[str, int]:
    """Bytes, by what to change to need fewer."""
    manifest, network = experiment.manifest, experiment.network
    clients, training = manifest.clients, manifest.clients.training
    row, cohort = network.initial_weights.nbytes, clients.cohort_size
    copies = isinstance(manifest.attack, UpdateAttack) + len(manifest.strategy.pre_aggregators)
    if training.sends_momentum:
        copies += cohort < clients.count
    else:
        copies += SGD_COPIES if experiment.clients else 2
    kept = CHECKPOINT_COPIES * clients.count if training.sends_momentum else 0
    return {
        "every client's momentum: lower clients.count, or use sgd training": kept * row,
        "a round's updates: lower clients.per_round, or use a smaller model": copies * cohort * row,
        "a step's batches: lower clients.training.batch_size": _batch_bytes(experiment),
    }


def require_memory(experiment: Experiment) -> int:
    """The estimate in bytes, or an error if the device has less."""
    needs, free = memory_needs(experiment), free_bytes(experiment.device)
    if (total := sum(needs.values())) > free:
        largest = max(needs, key=needs.__getitem__)
        raise InputError(
            f"{experiment.source}: needs about {in_units(total)} of memory on {experiment.device}, "
            f"and {in_units(free)} is free; {in_units(needs[largest])} is for {largest}"
        )
    return total


def _batch_bytes(experiment: Experiment) -> int:
    settings, network = experiment.manifest.clients, experiment.network
    largest = max((client.size for client in experiment.clients), default=0)
    width = settings.training.batch_size
    if not largest:
        return 0
    if width == "full" or not settings.training.sends_momentum:
        width = largest if width == "full" else min(width, largest)
    sample = experiment.dataset.train[:1].inputs
    at_once = 1 if network.execution == "looped" else settings.cohort_size
    saved = _saved_for_backward(network, sample) if width * at_once > SMALL_BATCH else 0
    return width * (settings.cohort_size * sample.nbytes + at_once * saved)


@torch.enable_grad()
def _saved_for_backward(network: Network, sample: Tensor) -> int:
    """Bytes a sample: what autograd keeps for four, less what it keeps for two, halved."""
    tensors = network.tensors(network.initial_weights)
    for entry in network.layout.parameters:
        tensors[entry.name].requires_grad_()

    def kept_for(count: int) -> int:
        sizes: dict[int, int] = {}

        def note(tensor: Tensor) -> Any:
            sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor.detach()

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            network.call_alone(tensors, sample.repeat_interleave(count, 0))
        return sum(sizes.values())

    return (kept_for(4) - kept_for(2)) // 2
