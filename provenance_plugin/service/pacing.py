"""Keeps one huge query from holding up small ones, and ends it at the time limit."""

import threading
import time
from types import TracebackType
from typing import Self

from provenance_plugin.trace.context import LimitError

_QUICK_SECONDS = 0.25


class Pace:
    """A query that has run for a moment may go on only in one of a few slow slots."""

    def __init__(
        self, slots: threading.Semaphore, seconds: float, stopping: threading.Event
    ) -> None:
        self._slots = slots
        self._seconds = seconds
        self._stopping = stopping
        self._started = time.monotonic()
        self._worked = time.thread_time()
        self._in_slot = False
        # To read a thread's CPU time is a system call, and it passes no faster than the clock.
        self._quick_until = self._started + _QUICK_SECONDS

    def __call__(self) -> None:
        while True:
            now = time.monotonic()
            if self._stopping.is_set() or now - self._started > self._seconds:
                raise LimitError(
                    f"The trace passed the limit of {self._seconds:g} seconds. "
                    "Ask for less, as with a depth."
                )
            if self._in_slot or now < self._quick_until:
                return
            if (left := _QUICK_SECONDS - (time.thread_time() - self._worked)) > 0:
                self._quick_until = now + left
                return
            self._in_slot = self._slots.acquire(timeout=0.1)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if self._in_slot:
            self._slots.release()
