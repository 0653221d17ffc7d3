"""Compiled shortcuts for the hooks that run on every record. Without them, capture is slower.

They read the slots of Step, Recorder, Capture, Tap and StreamTap, so change those together.
"""

from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

from provenance_plugin.settings import switched_off


def hook(name: str, python: Any, original: Any, state: object = None) -> Any:
    """The compiled form of a Python hook around Faust's `original`, or else that hook itself."""
    module = _extension()
    return python if module is None else module.hook(name, python, original, state)


def in_use() -> bool:
    return _extension() is not None


@cache
def _extension() -> ModuleType | None:
    if switched_off("FAUST_PROVENANCE_COMPILED"):
        return None
    try:
        module = import_module(f"{__name__}._hooks")
        module.bind(_shared())
    except (ImportError, LookupError, AttributeError, TypeError):
        return None  # not built, or built from other source than this
    return module


def _shared() -> dict[str, object]:
    # Late, since these modules import this one.
    from faust.types.tuples import PendingMessage

    from provenance_plugin.capture import recorder, run, sends, sites, streams, taps
    from provenance_plugin.formats import ops, stamp
    from provenance_plugin.rules import elements

    classes = (recorder.Step, recorder.Recorder, run.Capture, taps.Tap, streams.StreamTap)
    return {
        **{kind.__name__: kind for kind in (*classes, PendingMessage)},
        **{name: vars(ops)[name] for name in ("BEGIN", "SEND", "READ", "WRITE", "UPDATE", "SOLE")},
        **{f"SITE_{n}": vars(sites)[n] for n in ("PLAIN", "UPDATE", "UNCHANGED", "PASSING")},
        "SITES": sites.KNOWN,
        "ENDED": run.ENDED,
        "HEADER": stamp.HEADER,
        "HEADERS_AT": sends.HEADERS_AT,
        "ELEMENT_CURSOR": elements.ELEMENT_CURSOR,
        "MAX_INTS": recorder.MAX_INTS,
        "MAX_KEYS": recorder.MAX_KEYS,
        "journal_send": sends.journal_send,
        "with_stamp": sends.with_stamp,
    }
