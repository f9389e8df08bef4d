"""The example app, on Flower's own runtime."""

import runpy
from pathlib import Path

import pytest
from safetensors.torch import load_file

from fedrobust.engines.flower.superlink import private_superlink

APP = Path(__file__).parents[1] / "examples" / "drop-in"
NODES = 8
ROUNDS = 4
MAX_SECONDS = 300


@pytest.mark.ray
def test_the_example_learns_although_half_its_nodes_are_faulty(tmp_path):
    path = tmp_path / "model.safetensors"
    config = {
        "faults": "nan,shape,order,count",
        "min-nodes": NODES,
        "num-server-rounds": ROUNDS,
        "model-path": str(path),
    }
    federation = f"num-supernodes={NODES} init-args-num-cpus=1 client-resources-num-cpus=1"
    with private_superlink() as link, link.flwr_run(APP, config, federation) as run:
        run.wait(MAX_SECONDS)
        log = link.log.read_text(errors="replace")
    assert path.exists(), log
    for round in range(1, ROUNDS + 1):
        assert log.count(f"Round {round}: the reply of node") == 2, log
    assert "unused: holds a NaN" in log
    assert "unused: 0.weight has shape (31, 64), expected (32, 64)" in log

    task = runpy.run_path(str(APP / "digits_app" / "task.py"))
    model = task["build_model"]()
    model.load_state_dict(load_file(path), strict=True)
    _, test = task["load_data"]()
    assert task["accuracy"](model, test) > 0.85
