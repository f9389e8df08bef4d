import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

from fedrobust.cli import app
from tests.fedrobust.deployment.parties import Rehearsal

SERVE = "serve data/manifest.yaml --out run"
JOIN = "join 127.0.0.1:1 --data data/site-0.npz"


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (SERVE, "give either --keys"),
        (JOIN, "give either --keys"),
        (f"{SERVE} --insecure --keys keys/server", "give either --keys"),
        (f"{SERVE} --keys keys", "ca.crt: No such file"),
        (f"{SERVE} --insecure --listen 9400", "expected HOST:PORT"),
        (f"{SERVE} --insecure --set attack=ipm", "needs the honest clients' updates"),
        (f"{JOIN} --insecure", "--id"),
        (f"{JOIN} --keys keys/site-0 --id 1", "the certificate gives the id"),
        (f"{JOIN} --keys keys/site-0 --device cuda:99", "is not available"),
        (f"{JOIN} --keys keys/site-0 --data gone.npz", "gone.npz: No such file"),
        (f"{JOIN} --keys keys/site-0 --code gone.py:net", "cannot load gone.py:net"),
        ("split data/manifest.yaml data", "holds a manifest.yaml already"),
    ],
)
def test_bad_input_exits_2_before_any_connection(command, cause):
    rehearsal = Rehearsal()
    result = CliRunner().invoke(app, shlex.split(command))
    assert (result.exit_code, cause in result.output) == (2, True), result.output
    assert not rehearsal.out.exists()


@pytest.mark.parametrize("path", ["", "path: elsewhere.npz, "])
def test_check_takes_a_manifest_that_only_a_server_would_use(path):
    Path("m.yaml").write_text(f"{{data: {{{path}shape: 4, classes: 3}}, model: softmax}}")
    result = CliRunner().invoke(app, ["check", "m.yaml"])
    assert (result.exit_code, "15 parameters; 10 sites" in result.output) == (0, True)
    assert CliRunner().invoke(app, ["check", "m.yaml", "--set", "model=cnn"]).exit_code == 2
