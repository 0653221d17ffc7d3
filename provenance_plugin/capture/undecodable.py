"""Journals each record that Faust cannot decode. It reaches no stream, yet is committed."""

from functools import wraps
from typing import Any

from faust.transport.conductor import Conductor

from provenance_plugin.formats import ops
from provenance_plugin.formats.ops import Port


def install() -> None:
    original = Conductor.add

    # On each subscribed topic, not on the class, since an app's subclass may replace the handlers.
    @wraps(original)
    def add(conductor: Any, topic: Any) -> None:
        if "provenance_capture" in vars(conductor.app):
            for name in ("on_key_decode_error", "on_value_decode_error"):
                if not hasattr(handler := getattr(topic, name), "provenance_journals"):
                    setattr(topic, name, _journaling(conductor.app, handler))
        original(conductor, topic)

    Conductor.add = add  # type: ignore[method-assign, assignment]


def _journaling(app: Any, handler: Any) -> Any:
    async def on_error(error: Exception, message: Any) -> None:
        capture = app.provenance_capture
        # Faust tells each of the topic's readers in turn.
        if capture is not None and capture.last_undecodable is not message:
            with capture.guard():
                capture.last_undecodable = message
                if message.topic not in app.tables.changelog_topics:
                    port = Port("", message.topic, message.partition, ops.UNDECODABLE)
                    capture.recorder.begin(capture.recorder.port(port), message.offset)
        await handler(error, message)

    vars(on_error)["provenance_journals"] = True
    return on_error
