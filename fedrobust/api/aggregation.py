"""`fedrobust.aggregate`."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedrobust.core.exchange import Replies
from fedrobust.core.models.layout import Layout
from fedrobust.core.runtime.errors import InputError
from fedrobust.core.runtime.seeds import seeded_if
from strategies.named_defence import read_rule
from strategies.rules import Aggregate, CenteredClipping, Context, FedAvg, Mean, Rule, capped_sizes
from strategies.screening import all_finite, finite_only

# These can run before screening, which a finite result then makes needless.
WEIGHTED_SUMS = (Mean, FedAvg, CenteredClipping)


def aggregate(
    updates: Any,
    rule: str | Mapping[str, Any] | Rule = "mean",
    *,
    shapes: Sequence[Sequence[int]] | None = None,
    sizes: Any = None,
    public_update: Any = None,
    seed: int = 0,
    **options: Any,
) -> Any:
    """Aggregate the rows of an n x d tensor or array into one vector of the same kind.

    Rows with a NaN or an infinity are left out, and each lowers `f` by one. A row's client id is
    its index. No call remembers another. For the rules that use them: `shapes` lists the model's
    parameter shapes in order, `sizes` has each row's self-reported sample count, `public_update`
    is the server's own update, and `seed` fixes the random draws.
    """
    rule = _read(rule, options)
    if isinstance(updates, list | tuple) and updates and isinstance(updates[0], Tensor):
        if not all(isinstance(update, Tensor) for update in updates):
            raise InputError("updates: the rows must all be tensors, or none of them")
        if len({update.shape for update in updates}) > 1:
            raise InputError("updates: the rows differ in shape")
        updates = torch.stack(list(updates))
    given = _tensor(updates, "updates: expected rows of numbers, all of one length")
    if given.ndim != 2 or not given.numel() or given.is_complex():
        raise InputError(f"updates: expected n x d real numbers, got shape {tuple(given.shape)}")
    if not isinstance(seed, (int, Integral)) or seed < 0:
        raise InputError(f"seed: expected a whole number, 0 or more, got {seed!r}")
    dtype = given.dtype if given.is_floating_point() else torch.float64
    working = dtype if dtype is torch.float64 else torch.float32
    matrix = given if given.dtype is working else given.to(working)
    count, size = matrix.shape
    layout, own = _layout(shapes, size), _public_update(public_update, matrix)

    def run(rule: Rule, rows: Tensor, clients: Sequence[int]) -> Aggregate:
        if shortfall := rule.shortfall_among(clients):
            raise InputError(shortfall)
        counts = _sizes(sizes, count, clients)
        with seeded_if(not rule.is_built_in, seed, "defence", device=rows.device):
            return rule(rows, Context(clients, layout, sizes=counts, public_update=own, seed=seed))

    everyone = list(range(count))
    result = run(rule, matrix, everyone) if type(rule) in WEIGHTED_SUMS else None
    if not (result and _vouches_for_its_rows(result)) and not all_finite(matrix):
        replies = finite_only(Replies(everyone, matrix, matrix.new_zeros(count)))
        rule = rule.after_screening(len(replies.rejections))
        result = run(rule, replies.updates, replies.clients)
    result = result or run(rule, matrix, everyone)
    vector = result.vector if dtype is matrix.dtype else result.vector.to(dtype)
    return vector if isinstance(updates, Tensor) else vector.numpy()


def _read(rule: str | Mapping[str, Any] | Rule, options: dict[str, Any]) -> Rule:
    """Reading a built-in rule's settings takes as long as a small mean, so it is remembered."""
    plain = all(type(value) in (int, float) for value in options.values())
    if plain and isinstance(rule, str) and rule in Rule.choices:
        return _built_in(rule, **options)
    return read_rule(rule, options)


@lru_cache(64, typed=True)
def _built_in(name: str, /, **options: float) -> Rule:
    return read_rule(name, options)


def _vouches_for_its_rows(result: Aggregate) -> bool:
    """A finite sum with no zero weight had only finite terms, which saves reading them twice."""
    return result.weights is not None and all(result.weights.tolist()) and all_finite(result.vector)


def _tensor(values: Any, fault: str) -> Tensor:
    if isinstance(values, Tensor):
        return values.detach() if values.requires_grad else values
    try:
        array = np.asarray(values)
        return torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), ["C", "W"]))
    except TypeError, ValueError:
        raise InputError(fault) from None


def _layout(shapes: Sequence[Sequence[int]] | None, size: int) -> Layout | None:
    if shapes is None:
        return None
    try:
        state = {str(i): torch.empty(tuple(s), device="meta") for i, s in enumerate(shapes)}
    except TypeError, RuntimeError:
        raise InputError("shapes: expected a list of shapes, such as [(10, 64), (10,)]") from None
    layout = Layout(state)
    if layout.size != size:
        raise InputError(f"shapes: they hold {layout.size} values, but an update has {size}")
    return layout


def _sizes(sizes: Any, count: int, kept: Sequence[int]) -> list[float] | None:
    if sizes is None:
        return None
    reported = _unwrapped(sizes)
    if not isinstance(reported, list | tuple | range) or len(reported) != count:
        raise InputError(f"sizes: expected a list of {count} sample counts, one for each update")
    counts = (reported[row] for row in kept)
    return capped_sizes([each if type(each) is int else _unwrapped(each) for each in counts])


def _unwrapped(values: Any) -> Any:
    return values.tolist() if isinstance(values, Tensor | np.ndarray) else values


def _public_update(values: Any, matrix: Tensor) -> Callable[[], Tensor] | None:
    if values is None:
        return None
    fault = f"public_update: expected a vector of {matrix.shape[1]} finite real numbers"
    given = _tensor(values, fault)
    if given.shape != matrix.shape[1:] or given.is_complex() or not all_finite(given.to(matrix)):
        raise InputError(fault)
    return lambda: given.to(matrix)
