import signal
import subprocess
import sys

import pytest

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.local.process import Child
from tests.support.processes import Family
from tests.support.waiting import wait_until

# Ignores SIGTERM, and has a child of its own.
STUBBORN = ["sh", "-c", "trap '' TERM; sleep 600 & echo up; wait"]
PARENT = f"""
import pathlib, sys, time
from provenance_plugin.local.process import Child
child = Child("it", {STUBBORN}, pathlib.Path(sys.argv[1]), env={{"TEST_FAMILY": sys.argv[2]}})
child.wait_for("up")
print("up", flush=True)
time.sleep(600)
"""


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_nothing_outlives_its_parent(tmp_path, number):
    family = Family()
    command = [sys.executable, "-c", PARENT, tmp_path / "log", family.env["TEST_FAMILY"]]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as parent:
        try:
            parent.stdout.readline()
            wait_until(lambda: len(family.alive()) == 2)
        finally:
            parent.send_signal(number)
    wait_until(lambda: not family.alive(), "the orphans to end")


def test_stop_kills_what_will_not_stop(tmp_path):
    family = Family()
    child = Child("it", STUBBORN, tmp_path / "log", env=family.env)
    child.wait_for("up")
    assert child.stop(timeout=0.1) == -signal.SIGKILL
    wait_until(lambda: not family.alive(), "the grandchild to end")


def test_an_early_end_is_reported_with_this_lifes_output_alone(tmp_path):
    (tmp_path / "log").write_text("ready\n")
    with (
        Child("The server", ["sh", "-c", "echo no disk; exit 3"], tmp_path / "log") as child,
        pytest.raises(ProvenanceError, match=r"The server stopped with status 3.*\n +no disk"),
    ):
        child.wait_for("ready")


def test_a_missing_program_is_named(tmp_path):
    with pytest.raises(ProvenanceError, match=r"Cannot start it: .*absent"):
        Child("it", [tmp_path / "absent"], tmp_path / "log")
