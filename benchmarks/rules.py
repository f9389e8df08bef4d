"""Time every aggregation rule, beside ByzFL and Flower where they have it.

    python benchmarks/rules.py [--only NAME...] [--sizes NxD...] [--no-peers]

Prints a Markdown table, and each peer's time on standard error. Ours is a whole call of
`fedrobust.aggregate`, which also screens for NaN; the peers do not screen. They run with their
defaults: ByzFL's geometric median takes three steps, and its CAF and SMEA one power iteration,
where ours converge. The largest size needs about 12 GB, and the memory column Linux with glibc.
"""

import argparse
import ctypes
import importlib.util
import math
import platform
import re
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from flwr.app import Array, ArrayRecord, MetricRecord, RecordDict
from flwr.server.strategy import aggregate as legacy
from flwr.serverapp.strategy.bulyan import aggregate_n_closest_weights
from flwr.serverapp.strategy.fedtrimmedavg import trim_mean
from flwr.serverapp.strategy.multikrum import select_multikrum
from flwr.serverapp.strategy.strategy_utils import aggregate_arrayrecords
from torch import Tensor

import fedrobust
from fedrobust.core.runtime.seeds import stream
from strategies.rules import Rule

SIZES = [(10, 42_000), (100, 1_000_000), (20, 11_000_000)]
FAULTY_SHARE = 0.2
BURSTS = 3
BURST_SECONDS = 0.1
SLOW_SECONDS = 2.5
QUICK_SECONDS = 1
TRIAL_VALUES = 2_000_000
MAX_TIMES_THE_BEST_TRIAL = 2
MAX_PEER_SECONDS = 30
MAX_PEER_SUBSETS = {"mda": 10_000, "smea": 100}

BYZFL = {
    "mean": "Average",
    "median": "Median",
    "trimmed-mean": "TrMean",
    "meamed": "Meamed",
    "krum": "Krum",
    "multi-krum": "MultiKrum",
    "geometric-median": "GeometricMedian",
    "centered-clipping": "CenteredClipping",
    "mda": "MDA",
    "smea": "SMEA",
    "monna": "MoNNA",
    "caf": "CAF",
}

Call = Callable[[], object]
Peers = Callable[[Tensor], Iterator[tuple[str, Call]]]


class Timing(NamedTuple):
    """`peer` is empty if there is none, and its time None if it cannot finish in reason."""

    ours: float
    peer: str = ""
    theirs: float | None = None

    @property
    def speed_up(self) -> float | None:
        return self.theirs and self.theirs / self.ours

    def cells(self) -> list[str]:
        compared = f"{self.speed_up:.1f}x" if self.theirs else "cannot finish" * bool(self.peer)
        return [f"{self.ours * 1000:.{2 if self.ours < 0.01 else 0}f}", compared]


class ReadyArray(Array):
    """Spares Flower the decoding of a reply."""

    def __init__(self, values: np.ndarray) -> None:
        super().__init__(np.empty(0))
        self.values = values

    def numpy(self) -> np.ndarray:
        return self.values


def reply_of(row: np.ndarray, size: int) -> RecordDict:
    # The constructor would rebuild the array as a plain one.
    arrays = ArrayRecord()
    arrays["0"] = ReadyArray(row)
    return RecordDict({"a": arrays, "m": MetricRecord({"n": size})})


def largest_allowed(name: str, count: int) -> Rule:
    """The rule with f at a fifth of the updates, or as near as its condition allows."""
    rules = (Rule.named(name)(f=f) for f in range(int(FAULTY_SHARE * count), -1, -1))
    return next(rule for rule in rules if rule.shortfall(count) is None)


def own_call(rule: Rule, updates: Tensor) -> Call:
    count, size = updates.shape
    options: dict[str, Any] = {"f": rule.f} if rule.needs_f else {}
    if rule.name == "fedavg":
        options["sizes"] = range(1, count + 1)
    if rule.name in ("lfighter", "foolsgold"):
        options["shapes"] = [(size - 1000,), (10, 100)]
    if rule.needs_public_update:
        options["public_update"] = updates.mean(0)
    return partial(fedrobust.aggregate, updates, rule.name, **options)


def peers(rule: Rule, updates: Tensor) -> Iterator[tuple[str, Call]]:
    if rule.name in BYZFL and importlib.util.find_spec("byzfl"):
        kind = getattr(importlib.import_module("byzfl"), BYZFL[rule.name])
        for name, given in (("ByzFL, tensors", updates), ("ByzFL, arrays", updates.numpy())):
            yield name, partial(kind(**({"f": rule.f} if rule.needs_f else {})), given)
    for name, calls in (("Flower", flower_calls), ("Flower, legacy", legacy_calls)):
        if call := calls(updates.numpy(), rule.tolerated).get(rule.name):
            yield name, call


def flower_calls(rows: np.ndarray, f: int) -> dict[str, Call]:
    """The arithmetic of Flower's strategies. Its Bulyan picks by one Multi-Krum, which is less."""
    count = len(rows)
    replies = [reply_of(row, size) for size, row in enumerate(rows, 1)]

    def bulyan() -> object:
        picked = select_multikrum(replies, f, count - 2 * f)
        layers = [reply.array_records["a"].to_numpy_ndarrays() for reply in picked]
        median = np.median([layer for (layer,) in layers], axis=0)
        return aggregate_n_closest_weights([median], layers, count - 4 * f)

    return {
        "fedavg": lambda: aggregate_arrayrecords(replies, "n"),
        "trimmed-mean": lambda: trim_mean(rows, f / count),
        "krum": lambda: select_multikrum(replies, f, 1),
        "multi-krum": lambda: aggregate_arrayrecords(select_multikrum(replies, f, count - f), "n"),
        "bulyan": bulyan,
    }


def legacy_calls(rows: np.ndarray, f: int) -> dict[str, Call]:
    results = [([row], size) for size, row in enumerate(rows, 1)]
    return {
        "fedavg": lambda: legacy.aggregate(results),
        "median": lambda: legacy.aggregate_median(results),
        "krum": lambda: legacy.aggregate_krum(results, f, 0),
        "multi-krum": lambda: legacy.aggregate_krum(results, f, len(rows) - f),
        "bulyan": lambda: legacy.aggregate_bulyan(
            results.copy(), f, legacy.aggregate_krum, to_keep=0
        ),
    }


def seconds(call: Call, least_calls: int = 1, threads: int | None = None) -> float:
    """The least time in a burst of calls. A slow one may be called only once."""
    usual = torch.get_num_threads()
    torch.set_num_threads(threads or usual)
    times: list[float] = []
    while sum(times) < (SLOW_SECONDS if len(times) < least_calls else BURST_SECONDS):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    torch.set_num_threads(usual)
    return min(times)


def compare(name: str, ours: Call, peers_on: Peers | None, updates: Tensor) -> Timing:
    print("{}, {} x {:,}".format(name, *updates.shape), file=sys.stderr)
    peers_on = peers_on or (lambda _: iter(()))
    if updates.numel() <= TRIAL_VALUES:
        own, times = _in_turns(ours, dict(peers_on(updates)))
    else:
        own, times = seconds(ours, 3), _contenders(peers_on, updates)
    for peer, time_taken in times.items():
        result = "cannot finish" if time_taken is None else f"{time_taken * 1000:.2f} ms"
        print(f"  {peer}: {result}", file=sys.stderr)
    if not times:
        return Timing(own)
    return Timing(own, *min(times.items(), key=lambda item: item[1] or math.inf))


def _in_turns(ours: Call, calls: dict[str, Call]) -> tuple[float, dict[str, float | None]]:
    """Alternating bursts. A peer on tensors gets its better thread count."""
    own, times = math.inf, dict.fromkeys(calls, math.inf)
    for _ in range(BURSTS):
        own = min(own, seconds(ours))
        for name, call in calls.items():
            for threads in {torch.get_num_threads(), *([1] if "tensors" in name else [])}:
                times[name] = min(times[name], seconds(call, threads=threads))
    return own, dict(times)


def _contenders(peers_on: Peers, updates: Tensor) -> dict[str, float | None]:
    """A trial on the first columns only spares a slow peer that is far behind another."""
    width = TRIAL_VALUES // len(updates)
    trials = peers_on(updates[:, :width].contiguous())
    guesses = {name: seconds(call, 2) * updates.shape[1] / width for name, call in trials}
    limit = max(QUICK_SECONDS, MAX_TIMES_THE_BEST_TRIAL * min(guesses.values(), default=0))
    return {
        name: seconds(call, 3) if guesses[name] <= MAX_PEER_SECONDS else None
        for name, call in peers_on(updates)
        if guesses[name] <= limit
    }


def extra_memory(call: Call, updates: Tensor) -> str:
    """How far resident memory peaks above its level before the call, over the updates' size."""
    if platform.libc_ver()[0] != "glibc":
        return ""
    # Freed pages that the allocator keeps would hide what the call needs.
    ctypes.CDLL(None).malloc_trim(0)
    try:
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        return ""
    before = _status_bytes("VmRSS")
    call()
    return f"{(_status_bytes('VmHWM') - before) / updates.nbytes:.2f}x"


def _status_bytes(key: str) -> int:
    return 1024 * int(re.findall(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def read_arguments(subject: str, names: list[str], sizes: list[tuple[int, int]]) -> Any:
    def size(text: str) -> tuple[int, int]:
        count, width = map(int, text.split("x"))
        return count, width

    parser = argparse.ArgumentParser(description=f"Time every {subject}.")
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="NAME")
    parser.add_argument("--sizes", nargs="+", type=size, default=sizes, metavar="NxD")
    parser.add_argument("--no-peers", action="store_true", help="time fedrobust alone")
    return parser.parse_args()


def draw_updates(count: int, size: int) -> Tensor:
    """A shared direction, and noise of the same size."""
    # Once it has freed a block this large, glibc reuses memory for both sides' temporaries.
    np.empty(30 << 20, np.uint8)
    values = stream(0, "updates").standard_normal((count + 1, size), np.float32)
    values[1:] += values[0]
    return torch.from_numpy(values[1:])


def geometric_mean(timings: list[Timing]) -> str:
    ratios = [timing.speed_up for timing in timings if timing.speed_up]
    return f"{statistics.geometric_mean(ratios):.1f}x" if ratios else ""


def print_table(header: list[str], rows: dict[str, list[str]]) -> None:
    print(f"float32; torch {torch.__version__}; threads: {torch.get_num_threads()}\n")
    print("|", " | ".join(header), "|\n|---|" + "--:|" * (len(header) - 1))
    for name, cells in rows.items():
        print("|", " | ".join([name, *cells]), "|")


def time_rule(rule: Rule, updates: Tensor, with_peers: bool) -> Timing:
    subsets = math.comb(len(updates), rule.tolerated)
    hopeless = with_peers and subsets > MAX_PEER_SUBSETS.get(rule.name, math.inf)
    peers_on = partial(peers, rule) if with_peers and not hopeless else None
    timing = compare(rule.name, own_call(rule, updates), peers_on, updates)
    return timing._replace(peer="ByzFL") if hopeless else timing


def main() -> None:
    # A rule that runs a model on public samples needs more than a matrix.
    names = [
        name
        for name, rule in sorted(Rule.choices.items())
        if rule.needs_public_update or not rule.needs_public_set
    ]
    arguments = read_arguments("aggregation rule", names, SIZES)
    header, timings = ["Rule"], []
    rows: dict[str, list[str]] = {f"`{name}`": [] for name in arguments.only}
    means, reads = [], []
    for count, size in arguments.sizes:
        updates = draw_updates(count, size)
        rules = [largest_allowed(name, count) for name in arguments.only]
        read = min(seconds(updates.sum, 3) for _ in range(BURSTS))
        column = [time_rule(rule, updates, not arguments.no_peers) for rule in rules]
        for cells, timing in zip(rows.values(), column, strict=True):
            own, compared = timing.cells()
            peer = f" {timing.peer[0]}" if timing.theirs else ""
            cells += [own, compared + peer, f"{timing.ours / read:.1f}"]
        header += [f"{count} x {size:,}: ms", "Speed-up", "Reads"]
        means += ["", geometric_mean(column), ""]
        reads += [f"{read * 1000:.2f}", "", "1.0"]
        timings += column
    for cells, rule in zip(rows.values(), rules, strict=True):
        cells.append(extra_memory(own_call(rule, updates), updates))
    summary = {"Geometric mean": [*means, ""], "One read": [*reads, ""]}
    print_table([*header, "Memory"], rows | summary)
    if overall := geometric_mean(timings):
        print(f"\nGeometric mean over all sizes: {overall}. The peer is B for ByzFL, F for Flower.")


if __name__ == "__main__":
    main()
