"""Hooks Faust's classes, once. They pass straight through for apps without capture."""

from functools import cache

import faust
from faust.types.tuples import PendingMessage

from provenance_plugin.capture import (
    call_values,
    calls,
    clearing,
    compiled,
    failures,
    placing,
    recorder,
    rocks_tap,
    run,
    sends,
    sites,
    size_limit,
    streams,
    tables,
    taps,
    undecodable,
)
from provenance_plugin.faust_private import hooks
from provenance_plugin.formats import ops, stamp
from provenance_plugin.rules import elements
from provenance_plugin.settings import switched_off, variable


@cache
def install() -> None:
    faust.App.provenance_capture = None  # type: ignore[attr-defined]
    compiled.load(_shared_with_compiled_hooks())
    streams.install()
    sends.install()
    size_limit.install()
    tables.install()
    clearing.install()
    placing.install()
    undecodable.install()
    failures.install()
    if not switched_off(variable("CALLS")):
        calls.install()


def _shared_with_compiled_hooks() -> dict[str, object]:
    classes = (recorder.Step, recorder.Recorder, run.Capture, taps.Tap, streams.StreamTap)
    more = (rocks_tap.RocksTap, call_values.ValueLog, placing.Placer, PendingMessage, faust.Topic)
    return {
        **{kind.__name__: kind for kind in (*classes, *more)},
        **{name: vars(call_values)[name] for name in ("BATCH_BYTES", "LOOKUP_BYTES", "SHORT")},
        **{name: vars(ops)[name] for name in ("BEGIN", "SEND", "READ", "WRITE", "UPDATE", "SOLE")},
        **{name: vars(ops)[name] for name in ("CALL", "CALL_READ", "RETURN")},
        **{f"SITE_{n}": vars(sites)[n] for n in ("PLAIN", "UPDATE", "UNCHANGED", "PASSING")},
        "CURRENT_EVENT": hooks.CURRENT_EVENT,
        "SITES": sites.KNOWN,
        "ENDED": run.ENDED,
        "RUNNING": run.RUNNING,
        "HEADER": stamp.HEADER,
        "HEADERS_AT": sends.HEADERS_AT,
        "ELEMENT_CURSOR": elements.ELEMENT_CURSOR,
        "MAX_BYTES": recorder.MAX_BYTES,
        "MAX_KEYS": recorder.MAX_KEYS,
        "journal_send": sends.journal_send,
        "with_stamp": sends.with_stamp,
    }
