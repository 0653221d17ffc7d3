"""The Python half of the compiled shortcut for a Redis command that reads one key.

compiled/lookups.c journals the call, and hands what follows to these. The result is what
`JournaledCall` gives, and tests/calls/test_compiled.py holds the two to that.
"""

import inspect
from typing import Any

from provenance_plugin.calls.adapter import Adapter
from provenance_plugin.capture import compiled
from provenance_plugin.capture.recorder import Step
from provenance_plugin.capture.run import Capture
from provenance_plugin.formats import ops

# The last two are its number among the values, if those are kept, and whether None is a miss.
_Lookup = tuple[Capture, Step, int, int | None, bool]


def install() -> None:
    globals()["_end"] = compiled.hook("end_lookup", _end, None)


def shortcut(adapter: Adapter, traced: Any, can_miss: dict[str, bool]) -> Any:
    make = _await if inspect.iscoroutinefunction(traced) else _run
    return compiled.hook("look_up", traced, traced.__wrapped__, (adapter, can_miss, make))


def _run(lookup: _Lookup, method: Any, args: Any, kwargs: Any) -> Any:
    try:
        reply = method(*args, **kwargs)
    except BaseException as error:
        _end(lookup, None, type(error))
        raise
    _end(lookup, reply, None)
    return reply


async def _await(lookup: _Lookup, method: Any, args: Any, kwargs: Any) -> Any:
    try:
        reply = await method(*args, **kwargs)
    except BaseException as error:
        _end(lookup, None, type(error))
        raise
    _end(lookup, reply, None)
    return reply


def _end(lookup: _Lookup, reply: object, failure: type[BaseException] | None) -> None:
    capture, step, seq, kept, can_miss = lookup
    try:
        flags = ops.MAYBE if failure else ops.GONE * (can_miss and reply is None)
        capture.recorder.call_ended(step, seq, 1, flags)
        if kept and capture.call_values:
            capture.call_values.end_lookup(step, kept, reply, failure)
    except Exception:
        capture.fail()
