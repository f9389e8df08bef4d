"""The Flower strategy that sends server-made examples out with the model."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from fedrobust.core.data.samples import PIXEL_BOUNDS, Bounds, Samples
from fedrobust.core.gradients.network import Network
from fedrobust.core.models.calling import copy_of
from fedrobust.core.runtime.errors import InputError, blaming
from fedrobust.core.runtime.seeds import seeded_globals, seeded_if, stream, uniform_rows
from strategies.flower.array_kinds import names_in
from strategies.flower.model_messages import ModelRound
from strategies.flower.robust import RobustStrategy
from strategies.rules import Rule
from strategies.rules.distances import distance_array
from strategies.shared_examples import Perturbed, SharedExamples
from strategies.tensor_strategy import Outcome, RoundFacts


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
            self.model = copy_of(model)
            model = _network_of(model, inputs, isinstance(self.method, Perturbed))
        self._network, self._bounds = model, bounds
        inputs = Samples(inputs, labels).inputs.to(model.initial_weights)
        if labels.shape != inputs.shape[:1]:
            raise InputError(f"public_labels: expected {len(inputs)} class indices")
        inside = ((bounds[0] <= inputs) & (inputs <= bounds[1])).all()
        if isinstance(self.method, Perturbed) and not inside:
            raise InputError(f"public_inputs: must lie within bounds={bounds}")
        self.public = Samples(inputs, labels.to(model.device))

    def after_step(self, facts: RoundFacts, outcome: Outcome) -> None:
        if outcome.skipped or not len(self.public):
            return
        network, execution = self._network, self._network.execution
        models = self._models(facts, outcome)
        source = stream(self.seed, "crafting", facts.round)

        def logits(points: Tensor) -> Tensor:
            uniform = None
            if self.method.with_dropout and execution.dropout_units:
                counts = [len(points)] * len(models)
                uniform = uniform_rows(
                    [source] * len(models), counts, [execution.dropout_units], points
                )
            return execution.cohort_logits(
                models, points.expand(len(models), *points.shape), uniform
            )

        parts = self.public.chunks(network.samples_per_pass)
        with seeded_if(not self.method.is_built_in, self.seed, "examples", facts.round):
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
        if not isinstance(app := self._open, ModelRound) or self.model is None:
            return models
        names, tensors = names_in(self.model, app.sent), self._network.tensors
        states = (
            {names[key]: torch.from_numpy(own) for key, own in app.arrays(m).items()}
            for m in models
        )
        return torch.stack(list(map(tensors.load_state_dict, states)))

    def state_dict(self) -> dict[str, Tensor]:
        return super().state_dict() | ({"shared": self.shared.inputs} if self.shared else {})

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        super().load_state_dict(state)
        self.shared = Samples(state["shared"], self.public.labels) if "shared" in state else None


def _network_of(model: nn.Module, inputs: Tensor, perturbs: bool) -> Network:
    """On a copy, since a network loads weights into its module."""
    copy = copy_of(model)
    for parameter in copy.parameters():
        parameter.requires_grad_(parameter.is_floating_point())
    with blaming("model"), seeded_globals(stream(0, "weights")):
        network = Network(copy, tuple(inputs.shape[1:]))
        if perturbs:
            network.require_input_gradients()
    return network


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
