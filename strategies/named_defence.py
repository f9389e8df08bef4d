"""Reads a defence from a caller's arguments, where no manifest has checked it."""

from collections.abc import Mapping, Sequence
from typing import Any

from fedrobust.core.runtime.errors import InputError
from strategies.defence import Defence
from strategies.pre_aggregators import PreAggregator
from strategies.rules import Rule

Named = str | Mapping[str, Any]


def read_rule(rule: Named | Rule, options: Mapping[str, Any]) -> Rule:
    """A rule from its name, mapping or object, where no manifest can supply its `f`."""
    if isinstance(rule, Rule) and options:
        rule = rule.resolved()
    if not isinstance(rule, Rule):
        settings = {"name": rule} if isinstance(rule, str) else rule
        rule = Rule.parse({**settings, **options}, "aggregator")
    return _checked(Defence(rule)).rule


def read_defence(
    rule: Rule, steps: Named | PreAggregator | Sequence[Named | PreAggregator]
) -> Defence:
    if isinstance(steps, str | Mapping | PreAggregator):
        steps = [steps]
    return _checked(Defence(rule, [PreAggregator.parse(step, "pre_aggregators") for step in steps]))


def _checked(defence: Defence) -> Defence:
    if defence.needs_f and defence.rule.f is None:
        raise InputError(f"{defence.needs_f} needs f, the number of faulty updates to tolerate")
    if conflict := defence.conflict():
        raise InputError(conflict)
    return defence
