"""The `faust.fixups` entry point. Every Faust app imports this module, so it imports nothing."""

from __future__ import annotations

import os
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
