import pytest

from tests.fedrobust.deployment.parties import LOOPBACK


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    for name, value in LOOPBACK.items():
        monkeypatch.setenv(name, value)
