"""What the first release's docs import, and what its packages export, can still be imported."""

import os
import subprocess
import sys

from provenance_plugin.local.programs import python_environment
from tests.support.data import CHECKOUT

IMPORTS = """
from provenance_plugin import AsyncClient, Client, Provenance, ProvenanceError
from provenance_plugin import between, last, where
from provenance_plugin.typed import each, typed_topic
from provenance_plugin.testing import Pipeline, Record, module_provenance, provenance

from agents.ecg import app
from agents.river import app, extremes, mean, means, ranges, readings, spread, union

# Its entry points.
from provenance_plugin.cli.main import main
from provenance_plugin.fixup import Fixup
"""


def test_every_documented_import_works(broker):
    done = subprocess.run(
        [sys.executable, "-c", IMPORTS],
        env={**os.environ, **python_environment(CHECKOUT), "FAUST_PROVENANCE_BROKER": broker},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
