"""The Flower strategy that sends server-made examples out with the model."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from flwr.app import Array, ArrayRecord, ConfigRecord, Message
from flwr.serverapp import Grid
from torch import Tensor, nn

from fedrobust.core.data.samples import Samples
from fedrobust.core.gradients.network import PIXEL_BOUNDS, Bounds, Network
from fedrobust.core.runtime.errors import InputError
from fedrobust.core.runtime.seeds import stream, uniform_rows
from strategies.flower.robust import RobustStrategy
from strategies.rules import Rule
from strategies.rules.distances import distance_array
from strategies.shared_examples import Perturbed, SharedExamples
from strategies.tensor_strategy import Outcome, RoundFacts

RECORD_KEY = "shared-examples"


class FedBVA(RobustStrategy):
    """After each round, perturbs the public set against the models that the rule kept.

    `model` gives the architecture, and is never changed. In an ordinary Flower app, training
    messages from round 2 on have a record `shared-examples`, with `inputs` and `labels`.
    """

    def __init__(
        self,
        model: nn.Module | Network,
        public_inputs: Any,
        public_labels: Any,
        shared_examples: str | Mapping[str, Any] | SharedExamples,
        aggregator: str | Mapping[str, Any] | Rule = "mean",
        *,
        bounds: Bounds = PIXEL_BOUNDS,
        **arguments: Any,
    ) -> None:
        super().__init__(aggregator, **arguments)
        self.method = SharedExamples.parse(shared_examples, "shared_examples")
        inputs, labels = torch.as_tensor(public_inputs), torch.as_tensor(public_labels).long()
        if isinstance(model, nn.Module):
            model = Network(copy.deepcopy(model), tuple(inputs.shape[1:]))
        self._network, self._bounds = model, bounds
        inputs = Samples(inputs, labels).inputs.to(model.initial_weights)
        if labels.shape != inputs.shape[:1]:
            raise InputError(f"public_labels: expected {len(inputs)} class indices")
        inside = ((bounds[0] <= inputs) & (inputs <= bounds[1])).all()
        if isinstance(self.method, Perturbed) and not inside:
            raise InputError(f"public_inputs: must lie within bounds={bounds}")
        self.public = Samples(inputs, labels.to(model.device))
        self.shared: Samples | None = None

    def after_step(self, facts: RoundFacts, outcome: Outcome) -> None:
        if outcome.skipped or not len(self.public):
            return
        network = self._network
        models = self._models(facts, outcome)
        source = stream(self.seed, "crafting", facts.round)

        def logits(points: Tensor) -> Tensor:
            uniform = None
            if self.method.with_dropout and network.dropout_units:
                counts = [len(points)] * len(models)
                uniform = uniform_rows(
                    [source] * len(models), counts, [network.dropout_units], points
                )
            return network.cohort_logits(models, points.expand(len(models), *points.shape), uniform)

        parts = self.public.chunks(network.samples_per_pass)
        inputs = torch.cat([self.method.craft(part, logits, self._bounds) for part in parts])
        self.shared = Samples(inputs.contiguous(), self.public.labels)

    def _models(self, facts: RoundFacts, outcome: Outcome) -> Tensor:
        """All take the aggregated buffers, since a rule has not judged a client's own.

        If the rule kept no client's model, the global one stands in.
        """
        models, count = outcome.weights[None], facts.layout.parameter_count
        if self.method.uses_client_models and len(kept := kept_rows(outcome, count)):
            updates = outcome.replies.updates[kept, :count]
            models = outcome.weights.repeat(len(updates), 1)
            torch.sub(facts.weights[:count], updates, alpha=facts.step_size, out=models[:, :count])
        own = self._network.layout
        if facts.layout is own:
            return models
        states = [zip(own.names, facts.layout.unflatten(m).values(), strict=True) for m in models]
        return torch.stack([own.flatten(dict(state)) for state in states]).to(self._network.device)

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        messages = list(super().configure_train(server_round, arrays, config, grid))
        if self.shared:
            shared = {"inputs": Array(self.shared.inputs), "labels": Array(self.shared.labels)}
            for message in messages:
                message.content[RECORD_KEY] = ArrayRecord(shared)
        return messages

    def state_dict(self) -> dict[str, Tensor]:
        return super().state_dict() | ({"shared": self.shared.inputs} if self.shared else {})

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        super().load_state_dict(state)
        self.shared = Samples(state["shared"], self.public.labels) if "shared" in state else None


def kept_rows(outcome: Outcome, parameter_count: int) -> Tensor:
    """The updates that the rule gave weight to.

    A rule that gives no weights, or only turns some down, has rejected no one outright. Then the
    n - f updates nearest its aggregate count as kept.
    """
    weights, updates = outcome.client_weights, outcome.replies.updates[:, :parameter_count]
    if weights is not None and (weights.min() == 0 or weights.min() == weights.max()):
        return weights.nonzero()[:, 0]
    assert outcome.aggregate is not None
    nearest = distance_array(updates, outcome.aggregate).argsort(kind="stable")
    return torch.from_numpy(nearest[: max(1, len(updates) - outcome.tolerated)]).sort().values
