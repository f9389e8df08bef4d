"""Tells which of an ordinary app's arrays are trained, which are buffers, and which are fixed."""

from collections.abc import Mapping
from itertools import groupby
from typing import NamedTuple

import numpy as np
from torch import Tensor, nn

from fedrobust.core.runtime.errors import InputError

RUNNING_STATISTICS = ("running_mean", "running_var", "moving_mean", "moving_variance")

Arrays = Mapping[str, np.ndarray]


class Kinds(NamedTuple):
    """The `doubtful` ones have no name, and may be running variances."""

    buffers: set[str]
    fixed: set[str]
    doubtful: list[str]


def kinds_of(arrays: Arrays, model: nn.Module | None) -> Kinds:
    """A mask of infinities is fixed, as no difference could be taken from it."""
    floats = {key for key, own in arrays.items() if own.dtype.kind == "f"}
    fixed = {key for key in floats if np.isinf(arrays[key]).any()}
    buffers = arrays.keys() - floats
    if model is not None:
        state = model.state_dict(keep_vars=True)
        tensors = {key: state[name] for key, name in names_in(model, arrays).items()}
        parameters = {key for key, own in tensors.items() if isinstance(own, nn.Parameter)}
        frozen = {key for key in parameters if not tensors[key].requires_grad}
        # A copy that is frozen throughout says nothing of what the clients train.
        return Kinds(
            tensors.keys() - parameters, fixed | (frozen if frozen < parameters else set()), []
        )
    if not all(map(str.isdecimal, arrays)):
        return Kinds(
            buffers | {key for key in floats if key.endswith(RUNNING_STATISTICS)}, fixed, []
        )
    counted, doubtful = _statistics_by_place(arrays)
    return Kinds(buffers | counted, fixed, [] if counted else doubtful)


def names_in(model: nn.Module, arrays: Arrays) -> dict[str, str]:
    """Each array's name in the model's state dict: its key, or else that at its place."""
    state = {name: own for name, own in model.state_dict().items() if isinstance(own, Tensor)}
    names = list(arrays) if arrays.keys() <= state.keys() else list(state)
    if [state[name].shape for name in names] != [own.shape for own in arrays.values()]:
        raise InputError("model: its state dict fits the arrays neither by name nor by order")
    return dict(zip(arrays, names, strict=True))


def _statistics_by_place(arrays: Arrays) -> tuple[set[str], list[str]]:
    """PyTorch lists a running mean, a variance and then a counter. Others have no counter."""
    runs = [list(keys) for _, keys in groupby(arrays, lambda key: _form(arrays[key]))]
    counted, doubtful = set(), []
    for run, following in zip(runs, [*runs[1:], []], strict=True):
        if len(run) < 2 or arrays[run[0]].ndim != 1 or arrays[run[0]].dtype.kind != "f":
            continue
        if following and _form(arrays[following[0]]) == ((), "i"):
            counted.update(run[-2:])
        doubtful += [key for key in {*run[3:], run[-1]} if (arrays[key] > 0).all()]
    return counted, sorted(doubtful)


def _form(array: np.ndarray) -> tuple[tuple[int, ...], str]:
    return array.shape, array.dtype.kind
