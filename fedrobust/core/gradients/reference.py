"""The reference execution: the real module with its real parameters, one client after another.

Hooks, checkpointing, parametrisations and tied weights work because PyTorch makes them work.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from fedrobust.core.gradients.batch import Pass, Passed
from fedrobust.core.gradients.chain import channels_last
from fedrobust.core.gradients.execution import Execution
from fedrobust.core.models.tensors import ModuleTensors
from fedrobust.core.runtime.seeds import seeded_globals, stream


class Reference(Execution):
    """A `plain` model draws nothing, leaves its weights alone, and takes any memory order."""

    name = "reference"
    mixes_samples = True

    def __init__(self, tensors: ModuleTensors, plain: bool, min_training_batch: int) -> None:
        super().__init__(tensors.caller.module)
        self._tensors, self._plain, self._least = tensors, plain, min_training_batch

    def logits(self, weights: Tensor, inputs: Tensor, uniform: Tensor | None = None) -> Tensor:
        evaluate = partial(self._evaluate, weights, uniform)
        if inputs.requires_grad and torch.is_grad_enabled():
            return _ToInputs.apply(inputs, evaluate, lambda: self._tensors.loads)
        with torch.no_grad():
            return evaluate(inputs)

    def _evaluate(self, weights: Tensor, uniform: Tensor | None, inputs: Tensor) -> Tensor:
        self._tensors.load(weights)
        self._tensors.set_mode(training=False, differentiable=False)
        with self._calling(uniform, None) as call:
            return call(inputs)

    @torch.enable_grad()
    def add_gradients(self, work: Pass) -> Passed:
        tensors, batch, layout = self._tensors, work.batch, self._tensors.layout
        uniform, shares = self._uniform(work), batch.shares()
        losses, idle, loaded = [], set(), False
        for row, count in enumerate(batch.counts):
            weights = work.weights[row] if work.weights.ndim == 2 else work.weights
            buffers = None if work.buffers is None else work.buffers[row]
            tensors.load_parts(None if loaded else weights, buffers)
            tensors.set_mode(training=bool(work.streams) and count >= self._least)
            source = work.streams[row] if work.streams else None
            with self._calling(None if uniform is None else uniform[row, :count], source) as call:
                logits = call(batch.inputs[row, :count])
                each = cross_entropy(logits, batch.labels[row, :count], reduction="none")
                loss = each.to(shares.dtype).dot(shares[row, :count])
                if loss.requires_grad:
                    loss.backward()
            losses.append(loss.detach())
            scale = work.scales[row % len(work.scales)]
            unused = tensors.move_gradients(layout.parameter_views(work.onto[row]), scale)
            idle |= {(row, entry) for entry in unused}
            tensors.set_mode(training=True)
            change = None if self._plain else tensors.change_from(weights)
            if change is not None and work.weights.ndim == 2:
                weights.add_(change)
            elif change is not None and work.lr:
                work.onto[row].sub_(change, alpha=scale / work.lr)
            if buffers is not None:
                tensors.read_buffers(buffers)
            loaded = work.weights.ndim == 1 and change is None
        tensors.require_fixed_part_unchanged()
        return Passed(torch.stack(losses), idle)

    @contextmanager
    def _calling(
        self, uniform: Tensor | None, source: np.random.Generator | None
    ) -> Iterator[Callable[[Tensor], Tensor]]:
        caller, noise = self._tensors.caller, self._by_dropout(uniform)
        try:
            for layer, own in noise.items():
                layer.uniform = own
            if self._plain:
                yield lambda inputs: caller(channels_last(inputs))
            else:
                with seeded_globals(source or stream(0, "evaluation"), self._tensors.device):
                    yield caller
        finally:
            for layer in noise:
                layer.uniform = None


class _ToInputs(torch.autograd.Function):
    """The module holds one model at a time. If another has been in it, the pass is repeated."""

    @staticmethod
    def forward(
        context: Any, inputs: Tensor, evaluate: Callable[[Tensor], Tensor], loads: Callable[[], int]
    ) -> Tensor:
        context.inputs = inputs.detach().requires_grad_()
        context.evaluate, context.loads = torch.enable_grad()(evaluate), loads
        context.logits = context.evaluate(context.inputs)
        context.load = loads()
        return context.logits.detach()

    @staticmethod
    def backward(context: Any, errors: Tensor) -> tuple[Tensor | None, None, None]:
        logits, context.load, current = context.logits, None, context.load == context.loads()
        context.logits = context.inputs.grad = None
        logits = logits if current else context.evaluate(context.inputs)
        if logits.requires_grad:
            logits.backward(errors)  # Reentrant checkpointing does not allow `autograd.grad`.
        return context.inputs.grad, None, None
