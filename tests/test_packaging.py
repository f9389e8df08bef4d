"""What a wheel and an image are made of, and the Python that they ask for."""

import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from typer.testing import CliRunner

import fedrobust
from fedrobust.cli import app
from fedrobust.engines.flower import availability

ROOT = Path(__file__).parents[1]


def test_the_files_that_docker_admits_build_the_whole_wheel():
    first, *rules, last = (ROOT / "docker/Dockerfile.dockerignore").read_text().split()
    assert (first, last) == ("*", "**/__pycache__")
    Path("source").mkdir()
    for name in (rule.removeprefix("!") for rule in rules):
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, f"source/{name}", ignore=lambda *_: ["__pycache__"])
        else:
            shutil.copy(ROOT / name, "source")
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-twheel"], cwd="source", check=True
    )
    with zipfile.ZipFile(*Path("source/dist").glob("*.whl")) as wheel:
        names = wheel.namelist()
    assert {"fedrobust/experiments/quickstart.yaml", "clients/__init__.py"} <= set(names)
    assert any(name.endswith("licenses/LICENSE") for name in names)


def test_every_file_names_one_python():
    version = (ROOT / ".python-version").read_text().strip()
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert project["requires-python"] == f">={version}"
    for name in ("README.md", "docker/Dockerfile"):
        assert set(re.findall(r"python:?(3[.\d]*)", (ROOT / name).read_text())) == {version}


@pytest.mark.parametrize("option", ["--engine=ray", "--ray-address=127.0.0.1:1"])
def test_without_ray_its_options_are_refused_with_the_fix(option, monkeypatch):
    monkeypatch.setattr(availability, "find_spec", lambda name: None)
    result = CliRunner().invoke(app, ["run", "quickstart", option])
    assert (result.exit_code, "under Python 3.14" in result.output) == (2, True)
    assert not Path("runs").exists()


def test_a_command_that_loads_torchvision_ends_quietly():
    command = [sys.executable, "-m", "fedrobust", "check", "m.yaml"]
    Path("net.py").write_text(
        "import torch, torchvision\n"
        "def net(shape, classes): return torch.nn.Sequential(torch.nn.Flatten(), "
        "torch.nn.Linear(64, classes))"
    )
    Path("m.yaml").write_text("{data: digits, model: 'net.py:net'}")
    ended = subprocess.run(command, capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (0, "")


@pytest.mark.parametrize("name", ["clients", "strategies"])
def test_a_users_file_with_the_name_of_our_package_is_named(name):
    Path(f"{name}.py").write_text("import fedrobust")
    Path("script.py").write_text("import fedrobust\nfedrobust.run('quickstart')")
    fault = f"{name}.py: has the name of fedrobust's own package"
    for command in (["script.py"], ["-m", "fedrobust", "run", "quickstart"]):
        assert (
            fault
            in subprocess.run([sys.executable, *command], capture_output=True, text=True).stderr
        )
    Path("mine.py").write_text(f"from {name} import rule")
    with pytest.raises(fedrobust.InputError, match=fault):
        fedrobust.run({"data": "digits", "strategy": {"aggregator": "mine.py:rule"}})
