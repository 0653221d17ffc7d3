"""Compiled shortcuts for the hooks that run on every record. Without them, capture is slower.

They read the slots of Step, Recorder, Capture, Tap and StreamTap, so change those together.
"""

from collections.abc import Mapping
from importlib import import_module
from types import ModuleType
from typing import Any

from provenance_plugin.settings import switched_off

_extension: ModuleType | None = None


def load(shared: Mapping[str, object]) -> None:
    """Gives the extension what shared.h lists. Hooks that are made before this stay in Python."""
    global _extension
    if switched_off("FAUST_PROVENANCE_COMPILED"):
        return
    try:
        module = import_module(f"{__name__}._hooks")
        module.bind(shared)
    except (ImportError, LookupError, AttributeError, TypeError):
        return  # not built, or built from other source than this
    _extension = module


def hook(name: str, python: Any, original: Any, state: object = None) -> Any:
    """The compiled form of a Python hook around Faust's `original`, or else that hook itself."""
    return python if _extension is None else _extension.hook(name, python, original, state)


def in_use() -> bool:
    return _extension is not None
