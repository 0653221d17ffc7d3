"""The counter, with a fault planted in capture that strikes at the third record."""

from provenance_plugin.core.recorder import Recorder
from tests.capture.apps.counter import app

__all__ = ["app"]

send = Recorder.send


def send_or_fail(recorder, step, *rest):
    if step.offset == 2:
        raise RuntimeError("planted")
    return send(recorder, step, *rest)


Recorder.send = send_or_fail
