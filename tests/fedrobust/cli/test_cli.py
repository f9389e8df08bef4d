import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import fedrobust
from fedrobust.cli import app
from fedrobust.federation import progress
from fedrobust.manifest.schema import KINDS

QUICKSTART = str(Path(__file__).parents[3] / "experiments/quickstart.yaml")


@pytest.fixture
def cli():
    handler = signal.getsignal(signal.SIGTERM)
    yield lambda *arguments: CliRunner().invoke(app, list(arguments), catch_exceptions=False)
    signal.signal(signal.SIGTERM, handler)


def test_the_quick_start_shows_a_defence_at_work(cli, monkeypatch):
    monkeypatch.setattr(progress.PlainProgress, "interval", 0)
    defended = cli("run", QUICKSTART, "--out", "faba")
    assert (
        cli("run", QUICKSTART, "--out", "mean", "--set", "strategy.aggregator=mean").exit_code == 0
    )
    assert defended.exit_code == 0
    assert "round 300/300: accuracy" in defended.stdout
    assert "attackers got 0% of full weight" in defended.stdout
    assert "\x1b" not in defended.stdout
    assert fedrobust.Result("faba").accuracy > fedrobust.Result("mean").accuracy + 0.03


@pytest.mark.parametrize("command", ["run", "check"])
@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("clients.cuont=3", "quickstart.yaml: clients.cuont: unknown key"),
        ("model=small-cnn", "quickstart.yaml: model: small-cnn needs images of at least 16x16"),
        ("data={path: gone.npz}", "quickstart.yaml: data.path: "),
        ("data.normalize.mean=[1, 2]", "quickstart.yaml: data.normalize: mean has 2 values"),
        ("clients.count=5000", "quickstart.yaml: data.partition: "),
        ("attack={name: targeted-flip, source: 1, target: 11}", "attack: no class is called '11'"),
        ("rounds", "expected key=value"),
    ],
)
def test_bad_input_exits_2_and_writes_nothing(cli, command, assignment, message):
    result = cli(command, QUICKSTART, "--set", assignment)
    assert result.exit_code == 2
    assert message in result.stderr
    assert {path.name for path in Path().iterdir()} <= {"data-folder"}


@pytest.mark.parametrize("option", [["--engine", "spark"], ["--device", "tpu"], ["--nodes", "2"]])
def test_a_bad_option_exits_2(cli, option):
    assert cli("run", QUICKSTART, *option).exit_code == 2


def test_a_finished_run_says_that_it_was_not_repeated(cli):
    first, again = (cli("run", QUICKSTART, "--set", "rounds=1").stdout for _ in range(2))
    assert ("ended already" in first, "ended already" in again) == (False, True)


def test_a_diverged_run_exits_1(cli):
    result = cli("run", QUICKSTART, "--set", "clients.training.lr=1e30")
    assert (result.exit_code, "diverged" in result.stdout) == (1, True)


def test_check_prints_a_manifest_and_its_split(cli):
    shown = cli("check", QUICKSTART).stdout
    assert shown.count("attacker") == 3
    Path("again.yaml").write_text(shown)
    assert cli("check", "again.yaml").stdout == shown


def test_list_describes_every_component_and_option(cli):
    shown = cli("list").stdout
    for kind in KINDS.values():
        for name, choice in kind.choices.items():
            assert f"  {name}: " in shown
            assert all(field.description in shown for field in choice.model_fields.values())


def test_evaluate_prints_accuracy_against_epsilon(cli):
    cli("run", QUICKSTART, "--out", "a")
    result = cli("evaluate", "a", "--attack", "pgd", "--epsilon", "0,8/255,0.1", "--json")
    clean, zero, small, large = (
        json.loads(line)["accuracy"] for line in result.stdout.splitlines()
    )
    assert fedrobust.Result("a").accuracy == clean == zero > small > large
    assert "fgsm, epsilon 0.1 (linf)" in cli("evaluate", "a", "--epsilon", "0.1").stdout
    assert "decimal mark" in cli("evaluate", "a", "--epsilon", "0,3").stderr
    assert "epsilon: is required" in cli("evaluate", "a").stderr
    assert "holds no run" in cli("evaluate", "b").stderr


def test_help_does_not_load_torch():
    command = [sys.executable, "-X", "importtime", "-m", "fedrobust", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Usage" in done.stdout
    assert "torch" not in done.stderr


def test_every_export_resolves():
    assert [getattr(fedrobust, name).__name__ for name in fedrobust.__all__] == fedrobust.__all__
