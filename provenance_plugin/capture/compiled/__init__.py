"""Compiled shortcuts for the hooks that run on every record. Without them, capture is slower.

They read the slots that shared.h lists, so change those classes and the C together.
"""

import gc
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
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


def new_lock() -> AbstractContextManager[object]:
    """It is reentrant. The compiled one costs the hooks no call."""
    lock: AbstractContextManager[object] = _extension.Lock() if _extension else threading.RLock()
    return lock


@contextmanager
def sparing_attributes() -> Iterator[None]:
    """For code that looks at the `__dict__` of live objects, such as the app's topics and clients.

    That leaves an object with a dict whose keys are its class's, and only Python 3.13 then has a
    quick way to its attributes. The others have one for a dict with its own keys.
    """
    if _extension is None or sys.version_info[:2] == (3, 13):
        yield
        return
    before = {id(each): each for each in _extension.split_dicts(gc.get_objects)}
    yield
    for each in _extension.split_dicts(gc.get_objects):
        if id(each) not in before:
            _extension.combine(each)


def in_use() -> bool:
    return _extension is not None
