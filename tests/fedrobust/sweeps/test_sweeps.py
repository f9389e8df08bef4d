import json
import struct
from pathlib import Path

import psutil
import pytest
import torch
import yaml
from filelock import FileLock
from flwr.app import Context, RecordDict
from tensorboardX.proto.event_pb2 import Event
from typer.testing import CliRunner

import fedrobust
from fedrobust import InputError, client_app, server_app
from fedrobust.cli import app
from fedrobust.core.data.named import Digits
from fedrobust.storage.run_files import sweep_index
from fedrobust.sweeps import processes
from tests.fake_grid import FakeGrid
from tests.toys import DIGITS, assert_same_run, files, write_images

RULES = {"strategy.aggregator": ["centered-clipping", "median"]}
FAULTY = """
import os, signal

def raises(updates):
    raise KeyError("my own fault")

def dies(updates):
    os.kill(os.getpid(), signal.SIGKILL)
"""


def sweep(axes, out="s", jobs=1, **overrides):
    return fedrobust.run({**DIGITS, "sweep": axes}, out, overrides=overrides, jobs=jobs)


def stamps(result):
    return {run.folder: (run.folder / "summary.json").stat().st_mtime_ns for run in result.runs}


@pytest.mark.parametrize("jobs", [1, 2])
def test_the_last_of_twenty_runs_equals_that_run_alone_and_no_process_is_left(jobs):
    before = psutil.Process().children()
    result = sweep({"seed": range(10), **RULES}, jobs=jobs)
    assert (result.status, result.statuses) == ("completed", {"completed": 20})
    alone = fedrobust.run(DIGITS, "a", overrides={"seed": 9, "strategy.aggregator": "median"})
    assert_same_run(result.runs[-1], alone)
    assert not [child for child in psutil.Process().children() if child not in before]


def test_workers_that_cannot_be_forked_give_the_same_runs(monkeypatch):
    monkeypatch.setattr(processes, "CAN_FORK", False)
    for one, other in zip(sweep(RULES, jobs=2).runs, sweep(RULES, "t").runs, strict=True):
        assert_same_run(one, other)


def test_workers_share_out_the_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert processes.worker_devices("cuda", None) == ["cuda:0", "cuda:1"]
    assert processes.worker_devices("cuda", 3) == ["cuda:0", "cuda:1", "cuda:0"]
    assert processes.worker_devices("cuda:1", None) == ["cuda:1"]


def test_the_data_is_loaded_once(monkeypatch):
    loads, load = [], Digits.load
    monkeypatch.setattr(Digits, "load", lambda self: loads.append(1) or load(self))
    sweep({"seed": [0, 1], **RULES})
    assert len(loads) == 1


@pytest.mark.parametrize(
    "wider", [{"strategy.aggregator": ["mean", "median", "centered-clipping"]}, {"seed": [1, 0]}]
)
def test_a_new_value_or_axis_runs_only_what_is_new(wider):
    first = stamps(sweep(RULES))
    second = stamps(sweep(RULES | wider))
    assert first.items() < second.items()


def test_raising_the_rounds_continues_and_lowering_them_keeps_the_longer_run():
    short, longer = sweep(RULES, rounds=3).runs, sweep(RULES)
    assert [run.folder for run in short] == [run.folder for run in longer.runs]
    assert_same_run(longer.runs[0], sweep(RULES, "t").runs[0])
    kept = files(longer.runs[0].folder)
    assert [run.rounds_completed for run in sweep({**RULES, "rounds": [3, 6]}).runs] == [3, 6] * 2
    assert files(short[0].folder) == kept


def test_a_schedule_that_depends_on_the_rounds_starts_a_new_run():
    cosine = {"clients.training.schedule": ["cosine"]}
    assert sweep(cosine, rounds=3).runs[0].folder != sweep(cosine).runs[0].folder


def test_equal_cells_share_a_run_and_files_of_one_name_do_not():
    for name, count in (("a", 120), ("b", 124)):
        Path(name).mkdir()
        write_images(f"{name}/d.npz", count)
    variants = {"../x": {"seed": 0}, "<b>=1+1": {}}
    result = sweep({"data": [{"path": "a/d.npz"}, {"path": "b/d.npz"}], "variant": variants})
    one, same, other, _ = (run.folder for run in result.runs)
    assert one == same != other
    assert one.parent == Path("s").absolute()


def test_a_run_is_found_by_content_whatever_its_folder_is_called():
    (run,) = sweep({"seed": [4]}).runs
    moved = run.folder.rename(run.folder.with_name("renamed"))
    assert sweep({"seed": [4]}).runs[0].folder == moved
    single = fedrobust.run(DIGITS).folder
    moved = single.rename(single.with_name("manifest-00000000"))
    assert fedrobust.run(DIGITS).folder == moved


def test_failed_runs_do_not_stop_the_rest_and_the_exit_status_says_so():
    Path("mine.py").write_text(FAULTY)
    rules = {"strategy.aggregator": ["mine.py:raises", "mine.py:dies", "mean", "median"]}
    Path("m.yaml").write_text(yaml.safe_dump({**DIGITS, "sweep": rules}))
    outcome = CliRunner().invoke(app, ["run", "m.yaml", "--jobs", "2"])
    assert outcome.exit_code == 1
    assert "2 failed, 2 completed" in outcome.output
    runs = json.loads(Path("runs/m/sweep.json").read_text())["runs"]
    assert "my own fault" in runs[0]["error"]
    assert "status -9" in runs[1]["error"]
    statuses = [fedrobust.Result(Path("runs/m", run["folder"])).status for run in runs]
    assert statuses == ["failed", "failed", "completed", "completed"]


def test_a_diverged_run_is_counted_and_not_run_again():
    axes = {"clients.training.lr": [1e30, 0.1]}
    result = sweep(axes)
    assert (result.status, result.statuses) == ("diverged", {"diverged": 1, "completed": 1})
    before = stamps(result)
    assert stamps(sweep(axes)) == before


def test_nothing_is_written_unless_every_run_is_valid():
    with pytest.raises(InputError, match="model=small-cnn"):
        sweep({"model": ["mlp", "small-cnn"]})
    assert not Path("s").exists()


def test_a_folder_has_one_owner():
    fedrobust.run(DIGITS, "single")
    with pytest.raises(InputError, match="holds a single run"):
        sweep(RULES, "single")
    sweep(RULES)
    with pytest.raises(InputError, match="holds a sweep"):
        fedrobust.run(DIGITS, "s")
    with FileLock("s/.lock"), pytest.raises(InputError, match="in use"):
        sweep(RULES)


@pytest.mark.parametrize(
    "options",
    [
        {"jobs": 0},
        {"engine": "ray", "jobs": 2},
        {"gpus_per_run": 0.5},
        {"ray_address": "local"},
        {"device": "tpu"},
    ],
)
def test_options_that_cannot_work_are_refused(options):
    with pytest.raises(InputError):
        fedrobust.run({**DIGITS, "sweep": RULES}, "s", **options)
    assert not Path("s").exists()


def logged_accuracies(folder):
    (path,) = (folder / "tensorboard").iterdir()
    data, found = path.read_bytes(), []
    while data:
        (size,) = struct.unpack_from("<Q", data)
        event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
        found += [(event.step, v.simple_value) for v in event.summary.value if v.tag == "accuracy"]
    return found


@pytest.mark.parametrize("manifest", [DIGITS, {**DIGITS, "sweep": {"seed": [0]}}])
def test_tensorboard_has_each_evaluation_once_after_resuming(manifest):
    for rounds in (3, 6, 6):
        result = fedrobust.run(manifest, "a", overrides={"rounds": rounds}, tensorboard=True)
        run = result.runs[0] if "sweep" in manifest else result
        expected = [(row["round"], pytest.approx(row["accuracy"])) for row in run.metrics]
        assert logged_accuracies(run.folder) == expected


@pytest.mark.usefixtures("inside_a_run")
def test_the_server_app_runs_a_sweep_and_resumes_a_local_one():
    Path("m.yaml").write_text(yaml.safe_dump({**DIGITS, "sweep": RULES}))
    paths = {"manifest": str(Path("m.yaml").absolute()), "out": str(Path("s").absolute())}
    context = Context(1, 1, {}, RecordDict(), {**paths, "device": "cpu", "nodes": 2})
    started = sweep(RULES, rounds=3)
    grid = FakeGrid([lambda message: client_app.train(message, context).content] * 2)
    server_app.main(grid, context)
    assert len(grid.sent) == 2 * 3 * 2
    for one, other in zip(started.runs, sweep(RULES, "t").runs, strict=True):
        torch.testing.assert_close(one.network()[1], other.network()[1])


@pytest.mark.usefixtures("inside_a_run")
def test_a_bundled_sweep_runs_without_its_published_table(monkeypatch):
    monkeypatch.setattr(server_app, "BUNDLE", Path.cwd())
    manifest = {**DIGITS, "sweep": {"seed": [0], "published": "paper.csv"}}
    Path("m.yaml").write_text(yaml.safe_dump(manifest))
    config = {"manifest": "m.yaml", "out": str(Path("s").absolute()), "device": "cpu"}
    context = Context(1, 1, {}, RecordDict(), config)
    server_app.main(FakeGrid([lambda message: client_app.train(message, context).content]), context)
    assert list(fedrobust.results("s").status) == ["completed"]
    Path("paper.csv").write_text("seed,accuracy\n0,0.5\n")
    fedrobust.run("m.yaml", "s")
    assert sweep_index(Path("s"))["published"][0]["scores"] == {"accuracy": 0.5}
