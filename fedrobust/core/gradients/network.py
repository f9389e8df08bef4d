"""A model as a function of a flat weight vector."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Literal

import torch
from torch import Tensor, nn
from torch.func import functional_call

from fedrobust.core.gradients.chain import Chain, can_chain, channels_last
from fedrobust.core.models.layers import Normalize, SeededDropout
from fedrobust.core.models.layout import Layout
from fedrobust.core.runtime.threads import side_by_side

Execution = Literal["dense", "stacked", "looped"]
Bounds = tuple[float, float]
PIXEL_BOUNDS = (0.0, 1.0)
VALUES_PER_PASS = 400_000
MIN_SAMPLES_FOR_A_THREAD = 16
BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
PLAIN_LAYERS = (
    *(nn.Sequential, nn.Flatten, nn.Linear, nn.Conv2d, nn.BatchNorm2d, nn.MaxPool2d, nn.ReLU),
    SeededDropout,
)


class Network:
    """Runs `module` with any weights, and never changes the module's own.

    `execution` says how a cohort is computed: by hand for a stack of dense layers, stacked for
    other plain models on a GPU, and otherwise one client after another, since on a CPU `vmap`
    loses on convolutions. A model is `plain` if it is made of layers known to draw no random
    numbers of their own and to accept any memory order.
    """

    def __init__(
        self, module: nn.Module, shape: tuple[int, ...], normalize: Normalize | None = None
    ) -> None:
        self.module = module.eval()
        self.shape = shape
        self.layout = Layout.of_module(module)
        self.initial_weights = self.layout.flatten(module.state_dict())
        self.device = self.initial_weights.device
        self.normalize = nn.Identity() if normalize is None else normalize.to(self.device)
        self.samples_per_pass = max(16, VALUES_PER_PASS // math.prod(shape))
        self.plain = all(type(layer) in PLAIN_LAYERS for layer in module.modules())
        # BatchNorm cannot train on one value a channel, which one sample may come down to.
        has_batch_norm = any(isinstance(layer, BATCH_NORMS) for layer in module.modules())
        self.min_training_batch = 2 if has_batch_norm else 1
        self._dropouts = {
            f"{name}.uniform": layer.units
            for name, layer in module.named_modules()
            if isinstance(layer, SeededDropout)
        }
        self.dropout_units = sum(self._dropouts.values())
        self.stackable = self.plain and not self.layout.buffers
        on_cpu = self.device.type == "cpu"
        self.chain = Chain(module) if self.stackable and on_cpu and can_chain(module) else None
        self.execution: Execution = "looped"
        if self.stackable and _is_dense_stack(module):
            self.execution = "dense"
        elif self.stackable and not on_cpu:
            self.execution = "stacked"

    def tensors(self, weights: Tensor) -> dict[str, Tensor]:
        """Views of the parameters, and copies of the buffers, which a training pass may change."""
        pairs = zip(self.layout.parameters, self.layout.views(weights), strict=False)
        views = {entry.name: view for entry, view in pairs}
        return views | {entry.name: entry.copy(weights) for entry in self.layout.buffers}

    def call(
        self,
        tensors: Mapping[str, Tensor],
        inputs: Tensor,
        uniform: Tensor | None = None,
        training: bool = False,
    ) -> Tensor:
        """`uniform` has `dropout_units` numbers a sample, and turns dropout on in either mode."""
        tensors = self._with_dropout(tensors, uniform)
        was_training = self.module.training
        if was_training != training:
            self.module.train(training)
        try:
            return functional_call(self.module, tensors, self.normalize(inputs))
        finally:
            if was_training != training:
                self.module.train(was_training)

    def call_alone(
        self,
        tensors: Mapping[str, Tensor],
        inputs: Tensor,
        uniform: Tensor | None = None,
        training: bool = False,
    ) -> Tensor:
        """`call` by the fastest means, none of which `vmap` can follow."""
        if self.chain:
            return self.chain(self._with_dropout(tensors, uniform), self.normalize(inputs))
        if self.plain and self.execution != "dense":
            inputs = channels_last(inputs)
        return self.call(tensors, inputs, uniform, training)

    def each[Item, Done](
        self, work: Callable[[Item], Done], items: Sequence[Item], samples: int
    ) -> list[Done]:
        """Independent passes over `samples` each, side by side if threads can share the model."""
        worthwhile = self.chain and samples >= MIN_SAMPLES_FOR_A_THREAD
        return side_by_side(work, items) if worthwhile else list(map(work, items))

    def _with_dropout(
        self, tensors: Mapping[str, Tensor], uniform: Tensor | None
    ) -> dict[str, Tensor]:
        if uniform is None:
            return dict(tensors)
        parts = uniform.split(list(self._dropouts.values()), -1)
        return {**tensors, **dict(zip(self._dropouts, parts, strict=True))}

    def logits(self, weights: Tensor, inputs: Tensor, uniform: Tensor | None = None) -> Tensor:
        """Predictions in evaluation mode."""
        return self.call_alone(self.tensors(weights), inputs, uniform)

    def cohort_logits(
        self, weights: Tensor, inputs: Tensor, uniform: Tensor | None = None
    ) -> Tensor:
        """`logits` with a leading client axis on every argument: one pass for each model."""
        if self.execution != "looped":
            axes = (0, 0, None if uniform is None else 0)
            return torch.vmap(self.call, axes)(self.tensors(weights), inputs, uniform)
        noise = [None] * len(weights) if uniform is None else uniform
        return torch.stack(list(map(self.logits, weights, inputs, noise)))

    def as_module(self, weights: Tensor) -> nn.Module:
        """An ordinary module with these weights and the normalisation, in evaluation mode."""
        module = copy.deepcopy(self.module)
        module.load_state_dict(self.layout.unflatten(weights))
        return nn.Sequential(copy.deepcopy(self.normalize), module).eval()


def _is_dense_stack(module: nn.Module) -> bool:
    if type(module) is not nn.Sequential:
        return False
    expected = [nn.Flatten, *[nn.Linear, nn.ReLU] * (len(module) // 2)][:-1]
    if [type(layer) for layer in module] != expected:
        return False
    return len(list(module.parameters())) == len(module)
