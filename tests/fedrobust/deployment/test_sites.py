"""Sites are held to the run's columns, code and fixed tensors, and to their own first data."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from fedrobust import InputError
from fedrobust.deployment.coordinator import Coordinator
from fedrobust.deployment.messages import Kind
from fedrobust.manifest.loading import load_manifest
from tests.fedrobust.deployment.parties import Rehearsal
from tests.fedrobust.deployment.test_coordinator import lying, missed, run

NAMES = ["age", "dose", "pulse"]
FROZEN = """
from pathlib import Path
import torch
from torch import nn
def net(shape, classes):
    front = nn.Linear(64, 500).requires_grad_(False)
    front.weight[3, 5] += float(Path(__file__).with_name("shift.txt").read_text())
    return nn.Sequential(nn.Flatten(), front, nn.Linear(500, classes))
"""


def write_table(path, inputs, labels, order=(0, 1, 2), names=NAMES):
    rows = [[*row[list(order)], label] for row, label in zip(inputs, labels, strict=True)]
    lines = [
        [*names, "label"] if len(names) != 3 else [*(names[at] for at in order), "label"],
        *rows,
    ]
    Path(path).write_text("\n".join(",".join(map(str, line)) for line in lines))


def with_tables(orders, names=NAMES):
    """A rehearsal whose sites hold tables, the last with these names."""
    inputs = np.random.default_rng(0).normal(size=(150, 3)).astype(np.float32)
    write_table("all.csv", inputs, (inputs[:, 0] > inputs[:, 2]).astype(int))
    rehearsal = Rehearsal({"data": {"path": "all.csv"}})
    for site, order in enumerate(orders):
        with np.load(rehearsal.data / f"site-{site}.npz") as own:
            path, header = rehearsal.data / f"site-{site}.csv", names if site == 2 else NAMES
            write_table(path, own["x_train"], own["y_train"], order, header)
    return rehearsal


def unnamed(rehearsal):
    """A server that is told no column's name."""
    with np.load("data/test.npz") as test:
        np.savez("test.npz", x_test=test["x_test"], y_test=test["y_test"])
    manifest = load_manifest(rehearsal.data / "manifest.yaml", {"data.columns": None})
    return Coordinator(manifest, "cpu", "manifest", test="test.npz")


@pytest.mark.parametrize("stated", [True, False])
def test_columns_are_matched_by_name(stated):
    rehearsal = with_tables([(2, 0, 1), (0, 1, 2), (0, 1, 2)])
    result = run(rehearsal, coordinator=None if stated else unnamed(rehearsal))
    assert rehearsal.assert_in_process_weights().events == []
    assert (result.summary["inputs"]["columns"] or result.summary["sites"]["columns"]) == NAMES


@pytest.mark.parametrize("stated", [True, False])
@pytest.mark.parametrize(
    ("order", "names", "fault"),
    [
        ((0, 2), ["age", "pulse"], "lacks the run's column 'dose'"),
        ((0, 1, 2, 0), [*NAMES, "ward"], "has the column 'ward', which the run lacks"),
        ((0, 1, 2), ["age", "dosis", "pulse"], "'dose', and has the column 'dosis'"),
    ],
)
def test_a_missing_or_extra_column_is_named(order, names, fault, stated):
    rehearsal = with_tables([(0, 1, 2), (0, 1, 2), order], names)
    with pytest.raises(InputError, match=f"site-2.csv: .*{fault}"):
        run(rehearsal, coordinator=None if stated else unnamed(rehearsal))


def test_a_resumed_run_notices_other_data_at_a_site():
    rehearsal = Rehearsal({"rounds": 2, "deployment.join_timeout": 0.01})
    run(rehearsal)
    before = (rehearsal.out / "summary.json").read_bytes()
    arrays = dict(np.load("data/site-1.npz"))
    arrays["x_train"][7, 0, 0, 0] += 1 / 16
    np.savez("data/site-1.npz", **arrays)
    longer = load_manifest("data/manifest.yaml", {"rounds": 3})
    with pytest.raises(InputError, match="site-1: its data has changed"):
        run(rehearsal, coordinator=Coordinator(longer, "cpu", "m", test="data/test.npz"))
    assert (rehearsal.out / "summary.json").read_bytes() == before
    assert [len(own) for own in json.loads(before)["sites"]["data"].values()] == [16] * 3
    server = Coordinator(longer, "cpu", "m", test="data/test.npz")
    assert missed(run(rehearsal, present=(0, 2), coordinator=server)) == [(3, 1, "not connected")]


def test_a_site_that_comes_back_with_other_data_is_left_out():
    def script(link, connection, request, reply):
        other = lying({1} if request["round"] > 1 else (), Kind.TRAIN, data=np.negative)
        return other(link, connection, request, reply)

    events = missed(run(Rehearsal({"rounds": 2}), script))
    assert events == [(2, 1, "its data has changed since it first took part")]


@pytest.fixture
def frozen():
    Path("hub").mkdir()
    Path("hub/net.py").write_text(FROZEN)
    Path("hub/shift.txt").write_text("0")
    shutil.copytree("hub", "clinic")
    return Rehearsal({"model": "hub/net.py:net", "rounds": 2})


def test_the_fixed_part_does_not_travel(frozen):
    sizes = []

    def script(link, connection, request, reply):
        sizes.extend([request["weights"].nbytes, len(reply)])
        return reply

    run(frozen, script)
    assert max(sizes) < 1.05 * 4 * 5010
    assert torch.is_tensor(frozen.assert_in_process_weights().network()[1])


@pytest.mark.parametrize(
    ("name", "text", "fault"),
    [
        ("shift.txt", "0.001", r"fixed tensor '1\.weight' differs from the server's"),
        ("net.py", FROZEN.replace("front, ", "front, nn.Tanh(), "), r"'net\.py' differs from"),
    ],
    ids=["weights", "code"],
)
def test_a_site_with_another_model_is_refused(frozen, name, text, fault):
    Path("clinic/net.py").write_text(FROZEN, newline="\r\n")
    frozen.site(0, code=["clinic/net.py:net"])
    Path("clinic", name).write_text(text)
    with pytest.raises(InputError, match=fault):
        frozen.site(0, code=["clinic/net.py:net"])
