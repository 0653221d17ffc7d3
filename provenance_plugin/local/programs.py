"""Faust workers and `faust-provenance` commands, as child processes."""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from provenance_plugin.local.process import Child

COMMAND = (sys.executable, "-m", "provenance_plugin")
# Python's arguments for the `faust` command.
FAUST = ("-P", str(Path(__file__).parents[1] / "faust_private" / "patient_worker.py"))
# What each prints once it does its work.
WORKER_READY = "[^Worker]: Ready"
SERVE_READY = "Ready"


def python_environment(*import_folders: Path) -> dict[str, str]:
    """Variables that put these folders first on a child's path, and keep its log up to date."""
    path = [*map(str, import_folders), os.environ.get("PYTHONPATH")]
    return {"PYTHONPATH": os.pathsep.join(filter(None, path)), "PYTHONUNBUFFERED": "1"}


def launch_worker(
    app: str, folder: Path, env: Mapping[str, str], arguments: Sequence[str] = ()
) -> Child:
    """Starts `faust -A app worker` with its data and its log in `folder`."""
    faust = [sys.executable, *FAUST, "-A", app, "--datadir", str(folder / "data")]
    # The command overrides the app's own web_enabled, and would listen on 0.0.0.0:6066.
    web = ["--without-web", "--web-bind", "127.0.0.1"]
    command = [*faust, "worker", "--loglevel", "info", *web, *arguments]
    return Child(f"The worker of {app}", command, folder / "worker.log", env=env, cwd=folder)


def launch_serve(folder: Path, env: Mapping[str, str], arguments: Sequence[str] = ()) -> Child:
    """Starts `faust-provenance serve` with its data and its log in `folder`."""
    command = [*COMMAND, "serve", "--data-dir", str(folder / "data"), *arguments]
    return Child("The service", command, folder / "serve.log", env=env, cwd=folder)
