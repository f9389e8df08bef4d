import math

import pytest
import torch
from torch.nn.functional import one_hot

import fedrobust
from fedrobust.metrics.diagnostics import diagnostics
from tests.toys import DIGITS, experiment


@pytest.mark.parametrize("probability", [1, 0.25])
def test_they_equal_the_closed_form_for_softmax_regression(probability):
    attack = {"name": "static-flip", "count": 2, "probability": probability}
    setting = experiment({"model": "softmax", "data.partition": "dirichlet", "attack": attack})
    weights = setting.network.initial_weights
    means, variances = [], []
    for client, indices in enumerate(setting.split):
        own = setting.dataset.train[indices]
        p = setting.network.logits(weights, own.inputs).softmax(1)
        features = torch.cat([own.inputs.flatten(1), torch.ones(len(own), 1)], 1)
        each = torch.stack(
            [
                ((p - one_hot(labels, 10))[:, :, None] * features[:, None]).flatten(1)
                for labels in (own.labels, 9 - own.labels)
            ]
        )
        chances = torch.tensor([1.0, 0] if client < 3 else [1.0 - probability, probability])
        means.append(chances @ each.mean(1))
        variances.append((chances @ (each - means[-1]).square().sum(2).mean(1)).item())
    distances = [(mean - sum(means[:3]) / 3).norm().item() for mean in means]
    assert diagnostics(setting.clients, [3, 4], weights) == pytest.approx(
        {
            "heterogeneity": max(distances[:3]),
            "disturbance": max(distances[3:]),
            "variance_regular": max(variances[:3]),
            "variance_poisoned": max(variances[3:]),
        },
        rel=1e-4,
    )


def test_heterogeneity_grows_towards_the_disturbance_and_both_keep_their_bound():
    rows = {}
    for partition in ("iid", "one-class"):
        settings = {"model": "softmax", "clients.count": 10, "attack": "static-flip"}
        settings |= {"data.partition": partition, "evaluation.diagnostics": True}
        rows[partition] = fedrobust.run(DIGITS, overrides=settings).metrics[-1]
    iid, one_class = rows.values()
    assert one_class["heterogeneity"] > 5 * iid["heterogeneity"]
    assert one_class["heterogeneity"] / one_class["disturbance"] == pytest.approx(1, abs=0.3)
    setting = experiment(settings)
    norms = [setting.dataset.train[own].inputs.mean(0).norm() for own in setting.split]
    assert max(one_class["heterogeneity"], one_class["disturbance"]) <= 2 * math.sqrt(10) * max(
        norms
    )
