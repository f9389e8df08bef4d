import logging

import pytest

from tests.fedrobust.deployment.parties import LOOPBACK


@pytest.fixture(autouse=True)
def _no_proxy_and_no_lasting_log_handler(monkeypatch):
    monkeypatch.setattr(logging.getLogger("fedrobust"), "handlers", [])
    monkeypatch.setattr("fedrobust.deployment.grpc_link.FAREWELL_SECONDS", 1)
    for name, value in LOOPBACK.items():
        monkeypatch.setenv(name, value)
