"""Keeps one huge query from holding up small ones, and ends it at the time limit."""

import threading
import time
from collections.abc import Callable
from types import TracebackType
from typing import Self

from provenance_plugin.trace.context import LimitError

_QUICK_SECONDS = 0.25


class Pace:
    """A query that has run for a moment may go on only in one of a few slow slots."""

    def __init__(
        self,
        slots: threading.Semaphore,
        seconds: float,
        stopping: threading.Event,
        when_slow: Callable[[], None] = lambda: None,
    ) -> None:
        self._when_slow = when_slow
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
            self._check_time(now := time.monotonic())
            if self._in_slot:
                self._when_slow()
                return
            if now < self._quick_until:
                return
            if (left := _QUICK_SECONDS - (time.thread_time() - self._worked)) > 0:
                self._quick_until = now + left
                return
            self._in_slot = self._slots.acquire(timeout=0.1)

    def stand_aside(self) -> None:
        """While it waits for something else, which a query in need of its slot may be holding."""
        self._leave_slot()
        self._check_time(time.monotonic())

    def _check_time(self, now: float) -> None:
        if self._stopping.is_set() or now - self._started > self._seconds:
            raise LimitError(
                f"The trace passed the limit of {self._seconds:g} seconds. "
                "Ask for less, as with a depth."
            )

    def _leave_slot(self) -> None:
        if self._in_slot:
            self._in_slot = False
            self._slots.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self._leave_slot()
