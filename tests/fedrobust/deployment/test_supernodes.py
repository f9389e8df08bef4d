"""A real SuperLink and SuperNodes on loopback, with TLS and node authentication."""

import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from tests.fedrobust.deployment.parties import BVA, PATIENCE, POISONED, Rehearsal, await_that
from tests.fedrobust.deployment.supernodes import Federation

pytestmark = pytest.mark.deployment
