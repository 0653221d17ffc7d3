"""aiosqlite runs sqlite3 in a thread of its own, so it only needs the step carried there."""

from typing import Any

import aiosqlite
import wrapt

from provenance_plugin.calls import threads
from provenance_plugin.calls.adapter import Adapter
from provenance_plugin.calls.clients import sqlite

adapter = Adapter(sqlite.adapter.system, "aiosqlite", link=sqlite.adapter.link)
adapter.untraced = sqlite.adapter.untraced | {"iterdump"}


def _execute(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
    return wrapped(threads.carrying(args[0]), *args[1:], **kwargs)


def _blind_to(thing: object) -> str | None:
    is_connection = isinstance(thing, aiosqlite.Connection)
    return sqlite.adapter.blind_to(vars(thing).get("_connection")) if is_connection else None


wrapt.wrap_function_wrapper(aiosqlite.Connection, "_execute", _execute)
adapter.blind_to = _blind_to
adapter.traced.add("aiosqlite.connect")
