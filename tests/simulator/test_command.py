import subprocess
import sys

from tests.support.data import CHECKOUT


def test_seeds_are_played_in_processes_however_this_python_starts_them():
    command = [sys.executable, "-m", "tests.simulator", "--seeds", "0:2", "--jobs", "2", "-v"]
    done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert "Seed 0, with" in done.stdout
    assert "Seed 1, with" in done.stdout
