"""Folders written by format version 1 open in every later release. Never regenerate them."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import fedrobust


@pytest.fixture
def stored():
    return shutil.copytree(Path(__file__).parents[2] / "data/run-format-1", Path("stored"))


def test_it_opens_whole(stored):
    result = fedrobust.Result(stored)
    assert (result.status, result.rounds_completed) == ("completed", 3)
    assert [row["round"] for row in result.metrics] == [0, 2, 3]
    assert [row["round"] for row in result.trust] == [1, 2, 3]
    assert {event["client"] for event in result.events} == {3}
    scores = [row["accuracy"] for row in fedrobust.evaluate(result)]
    assert scores == [result.accuracy, result.robust_accuracy["fgsm"]]


def test_it_resumes(stored):
    manifest = stored / "manifest.yaml"
    fresh, resumed = (
        fedrobust.run(manifest, o, overrides={"rounds": 6}) for o in ("fresh", stored)
    )
    torch.testing.assert_close(resumed.network()[1], fresh.network()[1])
    assert resumed.events == fresh.events


def test_a_newer_format_is_refused(stored):
    (stored / "summary.json").write_text(json.dumps({"format_version": 1000}))
    with pytest.raises(fedrobust.InputError, match="newer fedrobust"):
        fedrobust.Result(stored)


def test_a_sweep_opens_and_resumes():
    folder = shutil.copytree(Path(__file__).parents[2] / "data/sweep-format-1", Path("stored"))
    assert list(fedrobust.results(folder).status) == ["completed"] * 2
    before = set(folder.glob("*/"))
    fresh, resumed = (
        fedrobust.run(folder / "sweep.yaml", out, overrides={"rounds": 6}, jobs=1).runs
        for out in ("fresh", folder)
    )
    assert {Path("stored", run.folder.name) for run in resumed} == before
    for one, other in zip(fresh, resumed, strict=True):
        torch.testing.assert_close(one.network()[1], other.network()[1])
