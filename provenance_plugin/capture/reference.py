"""A step's own address, for an app to put in what it writes."""

from contextvars import ContextVar

from provenance_plugin.capture.other_apps import sending_capture
from provenance_plugin.formats.address import step_address

# In a replay, what the current step was given when it really ran.
REPLAYED: ContextVar[str | None] = ContextVar("replayed_reference", default=None)


def reference() -> str | None:
    """A short text that `why` takes as an address, and explains with all that this step took in.

    It is None where capture is off, and outside any step.
    """
    capture = sending_capture(None)
    step = capture.live_step() if capture else None
    return str(step_address(capture.recorder.run, step.id)) if capture and step else REPLAYED.get()
