"""Ways to poison training samples."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Annotated, NamedTuple

import torch
from pydantic import BeforeValidator, Field
from torch import Tensor

from clients.attacks.base import Attack
from fedrobust.core.config.settings import suggestion
from fedrobust.core.config.values import Count, Number, Positive, Share
from fedrobust.core.data.samples import Samples
from fedrobust.core.exchange import Replies
from fedrobust.core.numerics.constants import constant
from fedrobust.core.runtime.errors import InputError

ClassName = Annotated[str, BeforeValidator(lambda v: str(v) if isinstance(v, int) else v)]


class Victim(NamedTuple):
    """What an attacker knows: the class names, and the global model's logits for any inputs."""

    classes: Sequence[str]
    logits: Callable[[Tensor], Tensor]

    def index_of(self, name: str) -> int:
        """A class by its label in the data or, if no label reads so, by its place from 0."""
        if name in self.classes:
            return self.classes.index(name)
        numbered = any(label.lstrip("-").isdecimal() for label in self.classes)
        if name.isdecimal() and int(name) < len(self.classes) and not numbered:
            return int(name)
        raise InputError(f"no class is called {name!r}; {suggestion(name, self.classes[:30])}")


class DataAttack(Attack):
    """Attackers follow the protocol, on samples that they have changed."""

    probability: Share = Field(default=1.0, description="chance that a client poisons a round")
    share: Share = Field(default=1.0, description="the fixed part of its samples that it poisons")

    def poison(self, samples: Samples, victim: Victim) -> Samples:
        """The poisoned form of every one of `samples`, which stay unchanged."""
        raise NotImplementedError

    def goal(self, test: Samples, victim: Victim) -> Samples | None:
        """For a targeted attack: test inputs, with the labels that count as its success."""
        return None


class StaticFlip(DataAttack):
    """Label b becomes C - 1 - b, of C classes (Peng et al.)."""

    name = "static-flip"

    def poison(self, samples: Samples, victim: Victim) -> Samples:
        last = constant(len(victim.classes) - 1, samples.labels.dtype)
        return Samples(samples.stored, last - samples.labels)


class DynamicFlip(DataAttack):
    """Each sample gets the class that the global model finds least likely (Peng et al.)."""

    name = "dynamic-flip"

    def poison(self, samples: Samples, victim: Victim) -> Samples:
        return Samples(samples.stored, victim.logits(samples.inputs).argmin(-1))


class TargetedFlip(DataAttack):
    """One source class is labelled as one target class."""

    name = "targeted-flip"
    source: ClassName = Field(description="the class to mislabel")
    target: ClassName = Field(description="the label that it gets")

    def poison(self, samples: Samples, victim: Victim) -> Samples:
        source, target = victim.index_of(self.source), victim.index_of(self.target)
        if source == target:
            raise InputError("source and target are the same class")
        return Samples(samples.stored, samples.labels.masked_fill(samples.labels == source, target))

    def goal(self, test: Samples, victim: Victim) -> Samples:
        return self.poison(test.where(test.labels == victim.index_of(self.source)), victim)


class Backdoor(DataAttack):
    """Stamp a trigger on samples, and label them as the target (Gu et al., 2017).

    The trigger is a square in an image's bottom right corner, or a table's last features.
    """

    name = "backdoor"
    share: Share = Field(default=0.5, description="the fixed part of its samples that it poisons")
    target: ClassName | None = Field(default=None, description="default: the first class")
    trigger_size: Count = Field(default=3, description="the square's side, or features covered")
    trigger_value: Number = Field(default=1.0, description="what the trigger's inputs are set to")
    scale: Positive = Field(default=1.0, description="multiplies an attacker's update")

    def poison(self, samples: Samples, victim: Victim) -> Samples:
        inputs = samples.inputs.clone()
        sides = inputs.shape[2:] or inputs.shape[1:]
        if self.trigger_size >= min(sides):
            raise InputError(f"a trigger_size of {self.trigger_size} covers the whole sample")
        trigger = inputs
        for axis in range(-len(sides), 0):
            trigger = trigger.narrow(axis, -self.trigger_size, self.trigger_size)
        trigger.fill_(self.trigger_value)
        return Samples(inputs, torch.full_like(samples.labels, self._target(victim)))

    @property
    def forges_updates(self) -> bool:
        return self.scale != 1

    def tamper(
        self, replies: Replies, attackers: Collection[int], *, parameter_count: int, **_: object
    ) -> Replies:
        scales = [[self.scale if client in attackers else 1] for client in replies.clients]
        updates = replies.updates.clone()
        updates[:, :parameter_count] *= updates.new_tensor(scales).view(-1, 1)
        return replace(replies, updates=updates)

    def goal(self, test: Samples, victim: Victim) -> Samples:
        return self.poison(test.where(test.labels != self._target(victim)), victim)

    def _target(self, victim: Victim) -> int:
        return 0 if self.target is None else victim.index_of(self.target)
