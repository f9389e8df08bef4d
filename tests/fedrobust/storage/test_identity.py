"""A result belongs to the data, settings and code that it is shown with."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import fedrobust
from fedrobust import InputError
from tests.toys import DIGITS, assert_same_run

RULE = "def rule(updates):\n    {}\n    return updates.mean(0) * helper.SCALE\n"
NET = """
from torch import nn
import parts
def net(shape, classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 8), parts.Bend(), nn.Linear(8, classes))
"""
FLIPPED = {**DIGITS, "attack": "sign-flip", "strategy": {"aggregator": "trimmed-mean"}}
OWN_RULE = {**DIGITS, "strategy": {"aggregator": "mine.py:rule"}}


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def edit(name, old, new):
    text = Path(name).read_text()
    assert old in text
    Path(name).write_text(text.replace(old, new))


def has_moved(result):
    return result.metrics[-1]["loss"] != result.metrics[0]["loss"]


def write_table(name, sites, labels="ab"):
    rows = [f"{row / 9:.4f},{labels[row % 2]},{site}" for row, site in enumerate(sites)]
    Path(name).write_text("\n".join(["x,label,site", *rows]))
    return {"rounds": 2, "data": {"path": name, "client": "site"}}


def test_who_holds_a_row_and_what_its_class_is_called_are_part_of_the_data():
    manifest = write_table("a.csv", np.arange(60) // 2 % 3)
    write_table("b.csv", np.arange(60) // 20)
    write_table("c.csv", np.arange(60) // 2 % 3, labels="xy")
    fedrobust.run(manifest, "run")
    for other in ("b.csv", "c.csv"):
        with pytest.raises(InputError, match="on other data"):
            fedrobust.run(manifest, "run", overrides={"data.path": other})
    sweep = {**manifest, "sweep": {"data.path": ["a.csv", "b.csv", "c.csv"]}}
    assert len({run.folder for run in fedrobust.run(sweep, "s", jobs=1).runs}) == 3


def test_editing_a_folders_manifest_relabels_nothing():
    first = fedrobust.run(FLIPPED, "a")
    inputs = torch.rand(2, 1, 8, 8)
    logits = first.model()(inputs)
    edit("a/manifest.yaml", "name: trimmed-mean", "name: median")
    edit("a/manifest.yaml", "normalize: null", "normalize: {mean: 5, std: 2}")
    with pytest.raises(InputError, match="name was trimmed-mean, now median"):
        fedrobust.run("a/manifest.yaml", "a")
    again = fedrobust.run(FLIPPED, "a")
    assert again.manifest == first.manifest
    assert torch.equal(again.model()(inputs), logits)
    assert "median" not in fedrobust.report("a").read_text()


def test_a_saved_manifest_derives_its_defaults_again():
    fedrobust.run(FLIPPED, "a")
    more = {"attack.clients": [0, 3]}
    saved = fedrobust.run("a/manifest.yaml", "b", overrides=more)
    assert saved.summary["derived"] == {"strategy.aggregator.f": 2, "attack.count": 2}
    assert_same_run(saved, fedrobust.run(FLIPPED, "c", overrides=more))
    stated = fedrobust.run(FLIPPED, "a", overrides={"strategy.aggregator.f": 1})
    assert stated.manifest.rule.f == 1

    fedrobust.run(write_table("three.csv", np.arange(60) % 3), "d")
    write_table("five.csv", np.arange(60) % 5)
    five = fedrobust.run("d/manifest.yaml", "e", overrides={"data.path": "../five.csv"})
    assert five.manifest.clients.count == 5


@pytest.mark.parametrize(
    ("files", "leaf"),
    [
        ({"mine.py": "import helper\n" + RULE.format("pass")}, "helper.py"),
        ({"mine.py": RULE.format("import helper")}, "helper.py"),
        ({"mine.py": RULE.format("helper = __import__('helper')")}, "helper.py"),
        ({"mine.py": "helper = __import__('hel' + 'per')\n" + RULE.format("pass")}, "helper.py"),
        (
            {
                "mine.py": RULE.format("from kit import helper"),
                "kit/__init__.py": "",
                "kit/helper.py": "from .deep.down import SCALE",
            },
            "kit/deep/down.py",
        ),
        (
            {
                "mine.py": "import sys\nsys.path.append(__file__[:-7] + 'lib')\n"
                + RULE.format("import helper")
            },
            "lib/helper.py",
        ),
    ],
)
def test_an_edit_at_any_depth_is_another_run_and_takes_effect(files, leaf, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    write({**files, leaf: "SCALE = 1"})
    assert has_moved(fedrobust.run(OWN_RULE, "a"))
    write({leaf: "SCALE = 0"})
    with pytest.raises(InputError, match="of other code"):
        fedrobust.run(OWN_RULE, "a", overrides={"rounds": 9})
    assert not has_moved(fedrobust.run(OWN_RULE, "b"))


def test_two_folders_each_get_their_own_helper():
    rule = "import helper\n" + RULE.format("pass")
    write({"a/mine.py": rule, "a/helper.py": "SCALE = 1"})
    write({"b/mine.py": rule, "b/helper.py": "SCALE = 0"})
    sweep = {"seed": [0, 1], "strategy.aggregator": ["a/mine.py:rule", "b/mine.py:rule"]}
    for _ in range(2):
        runs = fedrobust.run({**DIGITS, "sweep": sweep}, "s", jobs=1).runs
        assert list(map(has_moved, runs)) == [True, False] * 2
    assert len(list(Path("s").glob("*/"))) == 4


def test_a_saved_model_needs_its_own_code_and_no_other():
    write({"net.py": NET, "parts.py": "from torch.nn import ReLU as Bend"})
    write({"mine.py": "def rule(updates): return updates.mean(0)"})
    result = fedrobust.run({**OWN_RULE, "model": "net.py:net"}, "a")
    edit("parts.py", "ReLU", "Tanh")
    for use in (result.model, lambda: fedrobust.evaluate("a", epsilons=[0.1])):
        with pytest.raises(InputError, match=r"other code \(parts changed"):
            use()
    edit("parts.py", "Tanh", "ReLU")
    Path("mine.py").unlink()
    assert isinstance(result.model()[1][2], torch.nn.ReLU)


def test_weights_that_a_factory_loads_are_part_of_the_run():
    torch.save(torch.nn.Linear(64, 10).state_dict(), "w.pt")
    factory = "from torch import nn, load\ndef net(shape, classes):\n    last = nn.Linear(64, 10)\n"
    loading = "    last.load_state_dict(load('w.pt'))\n    return nn.Sequential(nn.Flatten(), last)"
    write({"net.py": factory + loading})
    manifest = {**DIGITS, "model": "net.py:net"}
    first = fedrobust.run(manifest)
    torch.save(torch.nn.Linear(64, 10).state_dict(), "w.pt")
    with pytest.raises(InputError, match=r"other values for 1\.weight"):
        fedrobust.run(manifest, first.folder)
    assert fedrobust.run(manifest).folder == fedrobust.run(manifest).folder != first.folder


def test_code_edited_during_a_sweep_joins_no_report():
    editing = "open(helper.__file__, 'w').write('SCALE = 0')"
    write({"mine.py": "import helper\n" + RULE.format(editing), "helper.py": "SCALE = 1"})
    result = fedrobust.run({**OWN_RULE, "sweep": {"seed": [0, 1]}}, "s", jobs=1)
    assert list(result.table().status) == ["completed", "failed"]
    assert "helper changed" in result.table().error[1]


@pytest.mark.parametrize("old_format", [False, True])
def test_no_code_runs_but_what_the_manifest_names(old_format):
    write({"theirs.py": "open('RAN', 'w').close()\ndef rule(updates): return updates.mean(0)"})
    theirs = {**DIGITS, "strategy": {"aggregator": "theirs.py:rule"}}
    folder = fedrobust.run(theirs, "runs/manifest-00000000").folder
    if old_format:
        edit(folder / "summary.json", '"settings"', '"unread"')
    shutil.copytree(folder, "s/theirs")
    edit("theirs.py", "(0)", "(dim=0)")
    Path("RAN").unlink()
    fedrobust.run(DIGITS)
    fedrobust.run({**DIGITS, "sweep": {"seed": [0]}}, "s", jobs=1)
    with pytest.raises(InputError, match="holds a different run"):
        fedrobust.run(DIGITS, folder)
    assert not Path("RAN").exists()


def test_a_moved_project_resumes_with_its_own_copy_of_the_code():
    write({"old/net.py": NET, "old/parts.py": "from torch.nn import ReLU as Bend"})
    write({"old/m.yaml": yaml.safe_dump({**DIGITS, "model": "net.py:net"})})
    fedrobust.run("old/m.yaml", "old/a")
    Path("old").rename("new")
    edit("new/a/manifest.yaml", "/old/", "/new/")
    assert fedrobust.Result("new/a").model()
    assert fedrobust.run("new/m.yaml", "new/a", overrides={"rounds": 8}).rounds_completed == 8


@pytest.mark.parametrize("kept", [None, 0, 2, 3])
@pytest.mark.parametrize("rounds", [5, 9])
def test_lost_evaluations_are_named(kept, rounds):
    fedrobust.run(DIGITS, "a", overrides={"rounds": 5})
    lines = (path := Path("a/metrics.jsonl")).read_text().splitlines(keepends=True)
    path.unlink() if kept is None else path.write_text("".join(lines[:kept]) + '{"round"')
    lost = f"metrics.jsonl: has lost the evaluation of round {[0, 2, 4, 5][kept or 0]}"
    with pytest.raises(InputError, match=lost):
        fedrobust.run(DIGITS, "a", overrides={"rounds": rounds})
    with pytest.raises(InputError, match=lost):
        _ = fedrobust.Result("a").metrics
    assert fedrobust.Result("a").model()
