"""Sees an app's own code ask for the time or for a random number.

Matching bytes do not rule these out: a date is the same all day, and a coin falls the same way
every other time.
"""

import random
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from types import FrameType
from typing import Any

from time_machine import Traveller

from provenance_plugin.calls.adapter import ADAPTERS
from provenance_plugin.replay.protocol import Problem
from provenance_plugin.replay.sandbox import pinning

_CLOCKS = {
    f"{name}{unit}"
    for name in ("time", "monotonic", "perf_counter", "process_time", "clock_gettime")
    for unit in ("", "_ns")
}
_DATES = {"now", "utcnow", "today"}
_DRAWS = {"random", "getrandbits"}
_ENTROPY = {"urandom", "getrandom"}
_NAMES = _CLOCKS | _DATES | _DRAWS | _ENTROPY
_PINNED = {Traveller.time_ns.__code__: "clock", pinning.urandom.__code__: "randomness"}
# What these do with the time does not reach a record.
_BYSTANDERS = {
    *("faust", "mode", "asyncio", "concurrent", "threading", "importlib", "provenance_plugin"),
    *("logging", "structlog", "loguru", "prometheus_client", "opentelemetry", "opentracing"),
}
# Nor does what a client library does with it, for timeouts and pools. Adapters name the others.
_CLIENTS = (
    "sqlalchemy.pool.",
    "sqlalchemy.engine.",
    "sqlalchemy.dialects.",
    "sqlalchemy.sql.compiler.",
    "django.db.backends.",
)
_INSTALLED = ("<", sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"))
_SHARED_GENERATOR = getattr(random.random, "__self__", None)


@contextmanager
def watching(own_packages: set[str]) -> Iterator[list[Problem]]:
    """The list gets the first use."""
    found: list[Problem] = []
    clients = (*_CLIENTS, *(f"{adapter.library}." for adapter in ADAPTERS))

    def profile(frame: FrameType, event: str, function: Any) -> None:
        if event == "c_call" and function.__name__ in _NAMES:
            note(_kind(function), frame)
        elif event == "call" and frame.f_code.co_name in ("time_ns", "urandom"):
            note(_PINNED.get(frame.f_code, ""), frame.f_back)

    def note(kind: str, frame: FrameType | None) -> None:
        if kind and not found and (place := _place(frame, own_packages, clients)):
            what = "the clock" if kind == "clock" else "randomness"
            found.append(Problem(kind, f"uses {what} ({place})"))

    before = _numpy_state()
    sys.setprofile(profile)
    try:
        yield found
    finally:
        sys.setprofile(None)
        if not found and before is not None and before != _numpy_state():
            found.append(Problem("randomness", "uses randomness (numpy.random)"))


def is_own(frame: FrameType, own_packages: set[str]) -> bool:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    is_installed = package in _BYSTANDERS or frame.f_code.co_filename.startswith(_INSTALLED)
    return package in own_packages or not is_installed


def _kind(function: Any) -> str:
    name, owner = function.__name__, getattr(function, "__self__", None)
    if name in _CLOCKS and function.__module__ == "time":
        return "clock"
    if name in _DATES and isinstance(owner, type) and issubclass(owner, date):
        return "clock"
    # A generator of the app's own may be seeded. If it is not, its records differ.
    return "randomness" if name in _ENTROPY or owner is _SHARED_GENERATOR else ""


def _place(frame: FrameType | None, own_packages: set[str], clients: tuple[str, ...]) -> str:
    while frame is not None:
        module, file = str(frame.f_globals.get("__name__")), frame.f_code.co_filename
        package = module.partition(".")[0]
        if package in _BYSTANDERS and "._bundled." not in module:
            break
        if f"{module}.".startswith(clients) and package not in own_packages:
            break
        if package in own_packages or not file.startswith(_INSTALLED):
            return f"{Path(file).name}:{frame.f_lineno}"
        frame = frame.f_back
    return ""


def _numpy_state() -> object:
    """Its functions are compiled in a way that no profiler sees."""
    module = sys.modules.get("numpy.random")
    if module is None:
        return None
    _, words, *position = module.get_state()
    return words.tobytes(), position
