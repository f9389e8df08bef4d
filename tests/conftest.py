import logging
import os

import pytest
from flwr.supercore.task_identity import TaskIdentity
from hypothesis import settings

from fedrobust.engines.flower.availability import why_no_ray
from tests.toys import write_images

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes():
    """Each worker's idle threads would spin on the others' cores."""
    os.environ["OMP_NUM_THREADS"] = "1"


def pytest_runtest_setup(item):
    if item.get_closest_marker("ray") and (cause := why_no_ray()):
        pytest.skip(cause)


@pytest.fixture(autouse=True)
def _scratch_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FEDROBUST_DATA", str(tmp_path / "data-folder"))


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    """Overrides that swap in 16x16 images, which the convolutional models accept."""
    return {"data": {"path": write_images(tmp_path_factory.mktemp("images") / "bands.npz")}}


@pytest.fixture
def inside_a_run(monkeypatch, caplog):
    """Flower makes messages only inside a run."""
    caplog.set_level(logging.WARNING, "flwr")
    for name in ("_task_id", "_run_id", "_node_id"):
        monkeypatch.setattr(TaskIdentity, name, 1)
