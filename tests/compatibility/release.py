"""The first release's code, taken from the repository's history, and ways to run it."""

import io
import json
import subprocess
import sys
import zipfile
from os import environ
from pathlib import Path

from provenance_plugin.local import programs
from tests.support.data import CHECKOUT

COMMIT = "bac2aa3"


def is_in_history():
    """It is not in an export, in a shallow clone, or where there is no git."""
    try:
        return _git("cat-file", "-e", f"{COMMIT}^{{commit}}").returncode == 0
    except FileNotFoundError:
        return False


def _git(*words):
    return subprocess.run(["git", "-C", CHECKOUT, *words], capture_output=True, check=False)


class Release:
    """`env` makes a child process import it. Its C hooks are not built, so it uses Python's."""

    def __init__(self, folder, rig):
        archive = _git("archive", "--format=zip", COMMIT, "provenance_plugin")
        assert archive.returncode == 0, archive.stderr
        with zipfile.ZipFile(io.BytesIO(archive.stdout)) as files:
            files.extractall(folder)
        self.env = programs.python_environment(folder, CHECKOUT)
        self._folder, self._rig = folder, rig

    def ask(self, queries):
        """The answers that its `Client` gives."""
        reply = json.loads(self._run("tests.compatibility.asker", stdin=json.dumps(queries)))
        assert Path(reply["package"]).resolve().is_relative_to(self._folder.resolve())
        return reply["answers"]

    def command(self, *words):
        """What its `faust-provenance` prints."""
        return self._run("provenance_plugin", *map(str, words))

    def _run(self, module, *words, stdin=""):
        done = subprocess.run(
            [sys.executable, "-m", module, *words],
            env={**environ, **self._rig.env, **self.env},
            cwd=self._folder,  # `-m` puts this first on the path
            input=stdin,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout
