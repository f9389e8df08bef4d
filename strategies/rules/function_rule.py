"""Makes a rule of the user's plain function."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from fedrobust.core.runtime.errors import RunError
from strategies.rules.base import Aggregate, Context, Rule


@cache
def function_rule(function: Callable[[Tensor], Any]) -> type[Rule]:
    class FunctionRule(Rule):
        def __call__(self, updates: Tensor, context: Context) -> Aggregate:
            # A copy, since changing the updates would change the clients' stored momenta.
            vector = torch.as_tensor(function(updates.clone())).to(updates)
            if vector.shape != updates.shape[1:]:
                wanted = f"one vector of {updates.shape[1]} values"
                raise RunError(f"{self.name} must return {wanted}, not {tuple(vector.shape)}")
            return Aggregate(vector)

    return FunctionRule
