"""Tells the headers that an agent gave a record from those that instrumentation did.

Replay stops at the agent's send, so it never makes the second kind. Capture puts its stamp after
the agent's own headers, so whatever follows the stamp was added beneath the app.
"""

import re

from provenance_plugin.formats.stamp import HEADER
from provenance_plugin.replay.protocol import Headers

# A trace's context is new for each send, and a tracer may also write it over a forwarded one.
_TRACE_CONTEXT = re.compile(
    r"traceparent|tracestate|baggage|b3|x-b3-.+|uber-trace-id|uberctx-.+|ot-(tracer|baggage)-.+"
    r"|x-datadog-.+|dd-pathway-ctx.*|sentry-trace|newrelic|elastic-apm-traceparent|x-amzn-trace-id",
    re.IGNORECASE,
)


def instrumented(recorded: Headers, replayed: Headers) -> set[str]:
    """The names of the headers that say nothing of whether the agent did the same again."""
    names = [name for name, _ in recorded]
    own = names.index(HEADER) + 1 if HEADER in names else len(replayed)
    traced = {name for name, _ in (*recorded, *replayed) if _TRACE_CONTEXT.fullmatch(name)}
    return traced.union(names[own:])


def compared(recorded: Headers, replayed: Headers) -> tuple[Headers, Headers]:
    """Each side's headers that must be equal."""
    skipped = {HEADER, *instrumented(recorded, replayed)}
    old, new = (tuple(h for h in side if h[0] not in skipped) for side in (recorded, replayed))
    return old, new
