"""Peng et al.'s heterogeneity, disturbance and gradient variance, from full local gradients."""

from collections.abc import Collection, Sequence

import numpy as np
import torch
from torch import Tensor

from clients.honest import HonestClient
from fedrobust.core.gradients.moments import gradient_moments


def diagnostics(
    clients: Sequence[HonestClient], attackers: Collection[int], weights: Tensor
) -> dict[str, float]:
    """Distances are from the mean of the regular clients' gradients, without weight decay."""
    moments = [_gradient_and_variance(client, weights) for client in clients]
    gradients, variances = (torch.stack(column) for column in zip(*moments, strict=True))
    poisoned = torch.tensor([client.id in attackers for client in clients], device=weights.device)
    distances = (gradients - gradients[~poisoned].mean(0)).norm(dim=1)
    measures = {"heterogeneity": distances[~poisoned], "variance_regular": variances[~poisoned]}
    if attackers:
        measures |= {"disturbance": distances[poisoned], "variance_poisoned": variances[poisoned]}
    return {name: values.max().item() for name, values in measures.items()}


def _gradient_and_variance(client: HonestClient, weights: Tensor) -> tuple[Tensor, Tensor]:
    """A client that poisons a round with probability p draws from a mixture of two labellings."""
    network, chance = client.setup.network, client.poison_probability
    gradient = torch.zeros_like(network.initial_parameters, dtype=torch.float64)
    mean_square = gradient.new_zeros(())
    for start in range(0, client.size, network.samples_per_pass):
        positions = np.arange(start, min(start + network.samples_per_pass, client.size))
        samples = client.setup.samples[client.indices[positions]]
        poisoned = client.poison(samples, positions, weights)
        for share, version in ((1 - chance, samples), (chance, poisoned)):
            if share:
                total, squares = gradient_moments(network, weights, version.inputs, version.labels)
                gradient.add_(total, alpha=share / client.size)
                mean_square.add_(squares, alpha=share / client.size)
    return gradient, (mean_square - gradient.square().sum()).clamp(min=0)
