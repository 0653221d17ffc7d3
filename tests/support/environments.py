"""Other Python environments and programs for tests, each built once, in the user's cache."""

import fcntl
import hashlib
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from provenance_plugin.local.maven import cache_folder
from tests.support.data import CHECKOUT


def run(*command: object) -> str:
    done = subprocess.run(
        [*map(str, command)], stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def program(name: str, package: str, remedy: str) -> Path:
    """Where it is on the PATH. If it is not, `package` is fetched from conda-forge."""
    if installed := shutil.which(name):
        return Path(installed)
    folder = cache_folder() / "programs" / package.replace("=", "-")
    with _locked(folder):
        if not (folder / "bin" / name).exists():
            conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
            assert conda, (
                f"These tests need {name}. Put it on the PATH, or install micromamba, which "
                f"fetches it. {remedy}"
            )
            source = ["--override-channels", "--channel", "conda-forge", package]
            run(conda, "create", "--yes", "--prefix", folder, *source)
    return folder / "bin" / name


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with Path(f"{folder}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def create(folder: Path, base: str | Path = sys.executable) -> Path:
    """The interpreter of a new, empty virtual environment."""
    run(base, "-m", "venv", "--without-pip", folder)
    return folder / "bin" / "python"


def pip(python: Path, *arguments: object) -> str:
    """Runs this environment's pip on that one."""
    quiet = "--disable-pip-version-check"
    return run(sys.executable, "-m", "pip", "--python", python, quiet, *arguments)


def environment(
    name: str,
    install: Sequence[object],
    *,
    base: str | Path = sys.executable,
    layer: bool = False,
    built_from: Sequence[Path] = (),
) -> Path:
    """The interpreter of an environment that has had `pip install` with these arguments.

    It is built again when they change, or a file that they or `built_from` name. A `layer` holds
    only what is named, and finds all else, this project included, in the tests' own environment.
    """
    files = [Path(str(word)) for word in (*install, *built_from)]
    recipe = install, base, layer, CHECKOUT, [f.read_bytes() for f in files if f.is_file()]
    digest = hashlib.sha256(repr(recipe).encode()).hexdigest()[:8]
    folder = cache_folder() / "environments" / f"{name}-{digest}"
    with _locked(folder):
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
