"""Tells the app's use of a client from that of Faust, this product and tracing's exporters."""

import sys
from types import FrameType

# What can stand between a library and its caller.
_WRAPPERS = (
    "provenance_plugin.calls.",
    "wrapt.",
    "opentelemetry.instrumentation.",
    "ddtrace.",
    "newrelic.",
    "sentry_sdk.integrations.",
)
# Not all of the product, since its hooks call the app's callbacks, which may be a client's methods.
_MACHINERY = (
    "faust.transport.",
    "opentelemetry.exporter.",
    *(f"provenance_plugin.{part}." for part in ("kafka", "typed.http", "demo", "testing")),
    "provenance_plugin.capture.sender.",
)


def is_machinery(library: str) -> bool:
    """Whether the code that is calling into the library now is none of the app's."""
    passed = (f"{library}.", *_WRAPPERS)
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        module = f"{frame.f_globals.get('__name__')}."
        if not module.startswith(passed):
            return module.startswith(_MACHINERY)
        frame = frame.f_back
    return False
