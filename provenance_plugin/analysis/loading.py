"""Imports an app by name, as `faust -A` does."""

import importlib
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import ModuleType

import faust
from faust.cli.base import prepare_app

from provenance_plugin.errors import ProvenanceError, choices, quoted
from provenance_plugin.faust_private import inventory


def load_app(name: str, left_out: dict[str, str] | None = None) -> faust.App:
    """The app that "myapp", "pkg.module:app" or "pkg.module.app" names, after autodiscovery.

    `left_out` gets the error of each module that autodiscovery cannot import.
    """
    module_name, colon, attribute = name.partition(":")
    if name.endswith(".py") or "/" in name or "\\" in name:
        raise ProvenanceError(
            f"{quoted(name)} looks like a file. Name its module: -A myapp or -A pkg.module:app."
        )
    parts = [*module_name.split("."), *(attribute.split(".") if colon else ())]
    if not all(part.replace("-", "_").isalnum() or part.isidentifier() for part in parts):
        raise ProvenanceError(
            f"{quoted(name)} is not the name of an app. Write -A myapp or -A pkg.module:app."
        )
    # It stays on the path, for the imports that the app makes later.
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.insert(0, here)
    with _blaming_the_app(f"Importing {module_name}"), _without_main():
        found = _resolve(module_name, attribute)
    if not isinstance(found, faust.App):
        raise ProvenanceError(
            f"{name} gives a {type(found).__name__}, not a faust.App. "
            "Name the app itself, as in -A pkg.module:app."
        )
    if left_out is not None:
        inventory.on_discovery_error(found, partial(_leave_out, left_out))
    with _blaming_the_app(f"Preparing {name}"), _without_main():
        prepare_app(found, name)
    return found


def _leave_out(left_out: dict[str, str], module: str) -> None:
    error = sys.exception()
    left_out[module] = f"{type(error).__name__}: {error}"


@contextmanager
def _without_main() -> Iterator[None]:
    """An `app.main()` with no guard would hand this command's arguments to Faust's."""
    main = faust.App.main
    faust.App.main = lambda app: None  # type: ignore[method-assign,assignment,return-value]
    try:
        yield
    finally:
        faust.App.main = main  # type: ignore[method-assign]


def _resolve(module_name: str, attribute: str) -> object:
    found: object = _import(module_name)
    if found is None and not attribute and "." in module_name:
        parent, _, last = module_name.rpartition(".")
        found = getattr(_import(parent), last, None)
    if found is None:
        raise ProvenanceError(
            f"No module named {quoted(module_name)} is in {Path.cwd()} or installed. "
            "Run this command where you run `faust -A`, in the same environment."
        )
    if not attribute and not isinstance(found, ModuleType):
        return found
    for part in (attribute or "app").split("."):
        if not hasattr(found, part):
            apps = [
                k for k, v in getattr(found, "__dict__", {}).items() if isinstance(v, faust.App)
            ]
            remedy = choices(part, apps) if apps else "It holds no faust.App."
            raise ProvenanceError(
                f"{module_name} has no attribute {part!r}. Write -A {module_name}:NAME. {remedy}"
            )
        found = getattr(found, part)
    return found


def _import(name: str) -> ModuleType | None:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            return None
        raise


@contextmanager
def _blaming_the_app(action: str) -> Iterator[None]:
    try:
        yield
    except ProvenanceError:
        raise
    except SystemExit as error:
        raise ProvenanceError(
            f"{action} tried to exit. If it runs a command, "
            'put that under `if __name__ == "__main__":`.'
        ) from error
    except Exception as error:
        libraries = ("<", __file__, sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"))
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if not frame.filename.startswith(libraries)]
        where = f" at {own[-1].filename}:{own[-1].lineno}" if own else ""
        raise ProvenanceError(
            f"{action} failed{where} with {type(error).__name__}: {str(error).rstrip('.')}. "
            "Fix that first: `faust -A` would fail too."
        ) from error
