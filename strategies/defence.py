"""A rule, and the pre-aggregators that run before it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from torch import Tensor

from fedrobust.core.runtime.seeds import stream
from strategies.pre_aggregators import PreAggregator
from strategies.rules import Aggregate, Context, Rule
from strategies.rules.order_statistics import coordinate_median


@dataclass(frozen=True)
class Defence:
    rule: Rule
    pre_aggregators: Sequence[PreAggregator] = ()

    def __call__(self, updates: Tensor, context: Context) -> Aggregate:
        """The weights that it returns are those of the original updates."""
        mixings = []
        for place, step in enumerate(self.pre_aggregators):
            source = stream(context.seed, f"pre-aggregator {place}", context.round)
            updates, mixing = step(updates, self.rule.tolerated, source)
            mixings.append(mixing)
            if step.blends:
                context = context._replace(clients=range(len(updates)), sizes=None)
        aggregate = self.rule(updates, context)
        for mixing in reversed(mixings):
            if aggregate.weights is not None:
                aggregate = aggregate._replace(weights=aggregate.weights.to(mixing) @ mixing)
        return aggregate

    def combine_buffers(self, changes: Tensor, context: Context) -> Tensor:
        """Pre-aggregators never see buffers, so a mean that relies on them would be unguarded."""
        if self.pre_aggregators:
            return coordinate_median(changes)
        return self.rule.combine_buffers(changes, context)

    def after_screening(self, malformed: int) -> Self:
        rule = self.rule.after_screening(malformed)
        return self if rule is self.rule else replace(self, rule=rule)

    @property
    def needs_f(self) -> str | None:
        """The name of a part that needs the rule's `f`, if one does."""
        parts: list[Rule | PreAggregator] = [self.rule, *self.pre_aggregators]
        return next((part.name for part in parts if part.needs_f), None)

    @property
    def min_updates(self) -> int:
        least = self.rule.min_updates
        for step in reversed(self.pre_aggregators):
            least = step.updates_for(least, self.rule.tolerated)
        return least

    def shortfall(self, updates: int) -> str | None:
        """Why it cannot run on this many updates, if it cannot."""
        if not self.pre_aggregators:
            return self.rule.shortfall(updates)
        if updates < (least := self.min_updates):
            chain = ", then ".join([*(step.name for step in self.pre_aggregators), self.rule.name])
            told = f", with f={self.rule.f}," if self.needs_f else ""
            return f"{chain}{told} needs {least} or more valid updates, and has {updates}"
        for step in self.pre_aggregators:
            updates = step.rows_from(updates)
        return self.rule.shortfall(updates)

    def shortfall_among(self, clients: Sequence[int]) -> str | None:
        """Why it cannot run on a round of these clients, if it cannot."""
        if self.pre_aggregators and (
            (shortfall := self.shortfall(len(clients))) or self._blender()
        ):
            return shortfall
        return self.rule.shortfall_among(clients)

    def conflict(self) -> str | None:
        """Why its parts make no sense together, if they do not."""
        if self.rule.needs_identities and (blender := self._blender()):
            return (
                f"{self.rule.name} must know whose each update is, "
                f"and {blender} blends the updates of several clients"
            )
        return None

    def _blender(self) -> str | None:
        return next((step.name for step in self.pre_aggregators if step.blends), None)
