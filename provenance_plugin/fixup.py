"""The `faust.fixups` entry point. Every Faust app imports this module, so it imports nothing."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec

    import faust


# Their classes are written in C, so a connection that is made before the hook stays unseen.
_HOOKED_EARLY = ("sqlite3", "psycopg2", "confluent_kafka")


def _is_on() -> bool:
    return os.environ.get("FAUST_PROVENANCE", "").strip().lower() in ("1", "true", "yes", "on")


class Fixup:
    """Adds capture to each app that is created while FAUST_PROVENANCE is set."""

    def __init__(self, app: faust.App) -> None:
        if _is_on():
            from provenance_plugin.capture.attach import attach
            from provenance_plugin.replay.worker.attach import attach_snapshots

            attach(app)
            attach_snapshots(app)

    def enabled(self) -> bool:
        # Capture starts with the app, so Faust has nothing further to call.
        return False


class _WithoutEntryPoints:
    """Before 0.5, mode-streaming reads entry points with `pkg_resources`, or silently not at all.

    As the last of Python's finders, this hears of that import only where it is about to fail.
    """

    def find_spec(self, name: str, *_: object) -> None:
        if name == "pkg_resources" and "faust.fixups" in sys.modules:
            sys.modules["faust.fixups"].FIXUPS.aliases["provenance"] = f"{__name__}:Fixup"


class _BeforeClients:
    """Hooks a client as it is imported, which may be before any app exists."""

    def __init__(self) -> None:
        self._waiting = set(_HOOKED_EARLY)

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name not in self._waiting:
            return None
        self._waiting.discard(name)
        from importlib.util import find_spec

        from provenance_plugin.calls import builtin
        from provenance_plugin.settings import switched_off, variable

        if not switched_off(variable("CALLS")):
            builtin.hook(name)
        return find_spec(name)


def stand_in_for_entry_point() -> None:
    """fixup.pth calls this as Python starts, if FAUST_PROVENANCE is set."""
    sys.meta_path.append(_WithoutEntryPoints())
    if _is_on():
        sys.meta_path.insert(0, _BeforeClients())
