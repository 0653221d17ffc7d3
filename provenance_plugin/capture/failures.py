"""Journals each step that raises: the exception's type and place, and never its text."""

import os
import sysconfig
import traceback
from contextlib import suppress
from functools import wraps
from typing import Any

from faust.agents.actor import Actor
from faust.exceptions import DecodeError

from provenance_plugin.capture.run import ENDED

_INSTALLED = ("<", sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"))


def install() -> None:
    original = Actor.crash

    # Faust calls this in the agent's own task, where the step is still the current one.
    @wraps(original)
    async def crash(actor: Any, reason: BaseException) -> None:
        # A record that cannot be decoded is thrown into the stream between two steps.
        if isinstance(reason, Exception) and not isinstance(reason, DecodeError):
            note(actor.agent.app.provenance_capture, reason)
        await original(actor, reason)

    Actor.crash = crash  # type: ignore[method-assign, assignment]


def note(capture: Any, error: Exception) -> None:
    if capture is None or (step := capture.current.get()) is None or step.token is ENDED:
        return
    with capture.guard():
        package = capture.recorder.ports[step.port].pe.partition(".")[0]
        frames = [
            (frame.f_code.co_filename, line, str(frame.f_globals.get("__name__")).partition(".")[0])
            for frame, line in traceback.walk_tb(error.__traceback__)
        ]
        own = [
            frame
            for frame in frames
            if frame[2] == package
            or not (frame[0].startswith(_INSTALLED) or frame[2] == "provenance_plugin")
        ]
        file, line, _ = (own or frames or [("", 0, "")])[-1]
        with suppress(OSError):
            file = file.removeprefix(os.getcwd() + os.sep)  # noqa: PTH109
        capture.recorder.note(
            "raised", step=step.id, error=type(error).__qualname__, file=file, line=line or 0
        )
