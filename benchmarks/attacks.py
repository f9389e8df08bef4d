"""Time every update attack and pre-aggregator, beside ByzFL where it has the same thing.

    python benchmarks/attacks.py [--only NAME...] [--sizes NxD...] [--no-peers]

Prints a Markdown table. Both libraries do the same job: from the true updates, which stay
unchanged, to the matrix that the rule gets. ByzFL's time is its better of tensors and arrays.
A fifth of the clients attack, and a search makes the same number of runs of the mean on both sides.
The memory column needs Linux with glibc.
"""

import importlib.util
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from rules import (
    FAULTY_SHARE,
    SIZES,
    Call,
    Timing,
    compare,
    draw_updates,
    extra_memory,
    print_table,
    read_arguments,
)
from torch import Tensor

from clients.attacks.base import Attack
from clients.attacks.updates import Alie, Gaussian, Inf, Ipm, Mimic, UpdateAttack
from fedrobust.core.exchange import Replies
from fedrobust.core.runtime.seeds import stream
from strategies.pre_aggregators import Arc, Bucketing, Clip, Nnm, PreAggregator
from strategies.rules import Context, Mean

MAX_PEER_BYTES = 4 << 30
VARIANTS: dict[str, list[dict[str, Any]]] = {
    "ipm": [{"epsilon": 2.0}, {"epsilon": "search"}],
    "alie": [{"z": 1.5}, {"z": "search"}],
    "fang": [{"against": "trimmed-mean"}, {"against": "krum"}],
}
CHOICES = {
    name: choice
    for name, choice in (Attack.choices | PreAggregator.choices).items()
    if issubclass(choice, UpdateAttack | PreAggregator)
}

Subject = UpdateAttack | PreAggregator


def own_call(subject: Subject, updates: Tensor, f: int) -> Call:
    count, size = updates.shape
    if isinstance(subject, PreAggregator):
        return partial(subject, updates, f, stream(0, "benchmark"))
    mean = Mean()
    return partial(
        subject.tamper,
        Replies(list(range(count)), updates, torch.zeros(count)),
        range(count - f, count),
        parameter_count=size,
        defence=lambda replies: mean(replies.updates, Context()).vector,
        seed=0,
        round=1,
    )


def counterpart(subject: Subject, f: int) -> Callable[[Any], Any] | None:
    """ByzFL's sign flip reverses the honest mean, so it is not the same thing as ours."""
    import byzfl  # type: ignore[import-untyped]

    search = {"agg": byzfl.Average(), "pre_agg_list": [], "f": f}
    match subject:
        case Ipm(epsilon="search"):
            return byzfl.Optimal_InnerProductManipulation(**search, evals=subject.trials)
        case Alie(z="search"):
            return byzfl.Optimal_ALittleIsEnough(**search, evals=subject.trials)
        case Ipm():
            return byzfl.InnerProductManipulation(subject.epsilon)
        case Alie():
            return byzfl.ALittleIsEnough(subject.z)
        case Gaussian():
            return byzfl.Gaussian(sigma=subject.std)
        case Inf():
            return byzfl.Inf()
        case Mimic():
            return byzfl.Mimic(subject.target)
        case Clip():
            return byzfl.Clipping(subject.bound)
        case Arc():
            return byzfl.ARC(f)
        case Nnm():
            return byzfl.NNM(f)
        case Bucketing():
            return byzfl.Bucketing(subject.s)
    return None


def peers(subject: Subject, f: int, updates: Tensor) -> Iterator[tuple[str, Call]]:
    if (peer := counterpart(subject, f)) is None:
        return

    def job(library: Any, rows: Any) -> object:
        if isinstance(subject, UpdateAttack):
            honest = rows[:-f]
            # Its Gaussian attack draws one vector a call, and ours one for each attacker.
            calls = f if isinstance(subject, Gaussian) else 1
            forged = [library.asarray(peer(honest), dtype=rows.dtype) for _ in range(calls)]
            return library.vstack([honest, *forged * (f // calls)])
        clips_in_place = isinstance(subject, Clip | Arc)
        return peer(library.asarray(rows, copy=True) if clips_in_place else rows)

    yield "ByzFL, tensors", partial(job, torch, updates)
    yield "ByzFL, arrays", partial(job, np, updates.numpy())


def time_subject(subject: Subject, updates: Tensor, f: int, with_peers: bool) -> Timing:
    # Its NNM gathers a copy of n - f updates for each of the n.
    gathered = updates.nbytes * (len(updates) - f) if isinstance(subject, Nnm) else 0
    hopeless = with_peers and gathered > MAX_PEER_BYTES
    peers_on = partial(peers, subject, f) if with_peers and not hopeless else None
    timing = compare(subject.name, own_call(subject, updates, f), peers_on, updates)
    return timing._replace(peer="ByzFL") if hopeless else timing


def label(name: str, options: dict[str, Any]) -> str:
    return ", ".join([f"`{name}`", *(f"{key}: {value}" for key, value in options.items())])


def main() -> None:
    arguments = read_arguments("update attack and pre-aggregator", sorted(CHOICES), SIZES[:2])
    with_peers = not arguments.no_peers and importlib.util.find_spec("byzfl") is not None
    subjects = {
        label(name, options): CHOICES[name](**options)
        for name in arguments.only
        for options in VARIANTS.get(name, [{}])
    }
    header = ["Name"]
    rows: dict[str, list[str]] = {name: [] for name in subjects}
    for count, size in arguments.sizes:
        updates, f = draw_updates(count, size), int(FAULTY_SHARE * count)
        header += [f"{count} x {size:,}: ms", "Speed-up"]
        for name, subject in subjects.items():
            rows[name] += time_subject(subject, updates, f, with_peers).cells()
    for name, subject in subjects.items():
        rows[name].append(extra_memory(own_call(subject, updates, f), updates))
    print_table([*header, "Memory"], rows)


if __name__ == "__main__":
    main()
