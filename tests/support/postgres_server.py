"""A PostgreSQL of a test's own, on loopback."""

import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from provenance_plugin.local.process import Child, free_port
from tests.support.environments import program

PASSWORD = "planted-pg-7f3a9c"


def _programs() -> Path:
    if installed := sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")):
        return installed[-1].parent
    return program("initdb", "postgresql", "Debian's package is postgresql.").resolve().parent


@contextmanager
def postgres() -> Iterator[str]:
    """Gives its URL, which has a password."""
    # It refuses to run as root, and another user cannot enter pytest's folders.
    user = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"] * (os.geteuid() == 0)
    folder, programs, port = Path(tempfile.mkdtemp()), _programs(), free_port()
    try:
        (folder / "password").write_text(PASSWORD)
        if user:
            for path in (folder, folder / "password"):
                os.chown(path, 65534, 65534)
        options = ["-U", "app", "-A", "password", "--pwfile=password", "-E", "UTF8", "--no-locale"]
        made = subprocess.run(
            [*user, programs / "initdb", "--no-sync", *options, "data"],
            cwd=folder,
            capture_output=True,
            text=True,
        )
        assert made.returncode == 0, made.stderr
        options = ["-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", "", "-F"]
        command = [*user, programs / "postgres", *options]
        with Child("PostgreSQL", command, folder / "log", cwd=folder) as server:
            try:
                server.wait_for("ready to accept connections")
                yield f"postgresql://app:{PASSWORD}@127.0.0.1:{port}/postgres"
            finally:
                server.signal(signal.SIGQUIT)  # on SIGTERM it would wait for its clients
    finally:
        shutil.rmtree(folder, ignore_errors=True)
