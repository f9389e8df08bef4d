"""Sweep folders with made-up scores, written without training anything."""

import itertools
import json
from pathlib import Path

import yaml

RULE = "strategy.aggregator"
FLIP = {"name": "static-flip", "count": 1, "clients": None}


def write_run(folder, accuracy=0.5, *, rule="mean", attack=FLIP, settings=None, rows=None, **facts):
    folder = Path(folder)
    folder.mkdir(parents=True)
    manifest = {
        "seed": 0,
        "clients": {"count": 3},
        "attack": attack,
        "strategy": {"aggregator": {"name": rule}},
        **(settings or {}),
    }
    summary = {
        "format_version": 1,
        "status": "completed",
        "error": None,
        "rounds_completed": 10,
        "accuracy": accuracy,
        "best_accuracy": accuracy,
        "robust_accuracy": {},
        "seconds": 1.0,
        "inputs": {"classes": ["cat", "dog", "fox"]},
        **facts,
    }
    last = {key: summary[key] for key in ("accuracy", "robust_accuracy")}
    rows = rows or [{"round": 0, "accuracy": 0.1}, {"round": summary["rounds_completed"], **last}]
    (folder / "manifest.yaml").write_text(yaml.dump(manifest, Dumper=yaml.CSafeDumper))
    (folder / "summary.json").write_text(json.dumps(summary))
    write_lines(folder / "metrics.jsonl", rows)
    return folder


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_sweep(axes, outcome, folder="sweep", keys=None, published=(), name="sweep"):
    """`outcome` takes a point's labels, and gives its accuracy, or the arguments of `write_run`.

    With None the run is pending, and with ... the sweep does not have that point.
    """
    folder, runs = Path(folder), []
    folder.mkdir(exist_ok=True)
    for number, labels in enumerate(itertools.product(*axes.values())):
        facts = outcome(*labels)
        if facts is ...:
            continue
        if facts is not None:
            write_run(
                folder / f"r{number}", **facts if isinstance(facts, dict) else {"accuracy": facts}
            )
        values = dict(zip(axes, labels, strict=True))
        runs.append({"folder": f"r{number}", "values": values, "error": None})
    keys = {axis: [axis] for axis in axes} | (keys or {})
    index = {"name": name, "axes": axes, "runs": runs, "published": published, "keys": keys}
    (folder / "sweep.json").write_text(json.dumps({"format_version": 1, **index}))
    return folder


def by_seed(outcomes, **options):
    """A sweep over rules and seeds, from each rule's list of outcomes."""
    seeds = [str(seed) for seed in range(max(map(len, outcomes.values())))]
    axes = {RULE: list(outcomes), "seed": seeds}
    return write_sweep(axes, lambda rule, seed: outcomes[rule][int(seed)], **options)


def edit_index(folder, change):
    index = json.loads((folder / "sweep.json").read_text())
    change(index)
    (folder / "sweep.json").write_text(json.dumps(index))
