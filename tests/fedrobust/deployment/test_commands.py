import shlex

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
