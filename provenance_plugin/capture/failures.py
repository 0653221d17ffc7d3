"""Journals each step that raises: the exception's type and place, and never its text."""

import sysconfig
import traceback
from functools import wraps
from types import FrameType
from typing import Any

from faust.agents.actor import Actor
from faust.exceptions import DecodeError

from provenance_plugin.capture.run import ENDED
from provenance_plugin.formats.source_files import file_of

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
        frames = list(traceback.walk_tb(error.__traceback__))
        own = [(frame, line) for frame, line in frames if _is_own(frame, package)]
        file, line = next(((file_of(frame), n) for frame, n in reversed(own or frames)), ("", 0))
        capture.recorder.note(
            "raised", step=step.id, error=type(error).__qualname__, file=file, line=line or 0
        )


def _is_own(frame: FrameType, package: str) -> bool:
    top = str(frame.f_globals.get("__name__")).partition(".")[0]
    is_installed = frame.f_code.co_filename.startswith(_INSTALLED)
    return top == package or not (is_installed or top == "provenance_plugin")
