"""Other Python environments for tests, built with pip, once, in the user's cache."""

import fcntl
import hashlib
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path

from provenance_plugin.local.maven import cache_folder
from tests.support.data import CHECKOUT


def run(*command: object) -> str:
    done = subprocess.run(
        [*map(str, command)], stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def create(folder: Path, base: str | Path = sys.executable) -> Path:
    """The interpreter of a new, empty virtual environment."""
    run(base, "-m", "venv", "--without-pip", folder)
    return folder / "bin" / "python"


def pip(python: Path, *arguments: object) -> str:
    """Runs this environment's pip on that one."""
    quiet = "--disable-pip-version-check"
    return run(sys.executable, "-m", "pip", "--python", python, quiet, *arguments)


def environment(
    name: str, install: Sequence[object], *, base: str | Path = sys.executable, layer: bool = False
) -> Path:
    """The interpreter of an environment that has had `pip install` with these arguments.

    It is built again when they, or a file that they name, change. A `layer` holds only what is
    named, and finds all else, this project included, in the environment that runs the tests.
    """
    files = [Path(str(word)) for word in install]
    recipe = install, base, layer, CHECKOUT, [f.read_bytes() for f in files if f.is_file()]
    digest = hashlib.sha256(repr(recipe).encode()).hexdigest()[:8]
    folder = cache_folder() / "environments" / f"{name}-{digest}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with Path(f"{folder}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "built").exists():
            shutil.rmtree(folder, ignore_errors=True)
            python = create(folder, base)
            pip(python, "install", *(["--no-deps"] if layer else []), *install)
            if layer:
                [packages] = folder.glob("lib/*/site-packages")
                beneath = f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n"
                (packages / "beneath.pth").write_text(beneath)
            (folder / "built").touch()
    return folder / "bin" / "python"
