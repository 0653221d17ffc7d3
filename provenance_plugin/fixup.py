"""The `faust.fixups` entry point. Every Faust app imports this module, so it imports nothing."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import faust


class Fixup:
    """Adds capture to each app that is created while FAUST_PROVENANCE is set."""

    def __init__(self, app: faust.App) -> None:
        if os.environ.get("FAUST_PROVENANCE", "").strip().lower() in ("1", "true", "yes", "on"):
            from provenance_plugin.capture.attach import attach

            attach(app)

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


def stand_in_for_entry_point() -> None:
    """fixup.pth calls this as Python starts, if FAUST_PROVENANCE is set."""
    sys.meta_path.append(_WithoutEntryPoints())
