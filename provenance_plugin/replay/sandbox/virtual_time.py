"""An event loop that does no I/O, skips over sleeps, and says when nothing more can happen."""

import asyncio
import selectors
import threading
import time
from collections.abc import Callable
from typing import Any

# A step that has slept this often is waiting for something that will not come.
_MAX_SLEEPS = 1000


class _NonBlockingSelector(selectors.SelectSelector):
    def __init__(self, wait: Callable[[float | None], None]) -> None:
        super().__init__()
        self._wait = wait

    def select(self, timeout: float | None = None) -> list[Any]:
        if timeout != 0:
            self._wait(timeout)
        return []


class VirtualTimeLoop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self.on_standstill: Callable[[], None] = lambda: None
        self.on_sleep: Callable[[float], None] = lambda seconds: None
        self.sleeps = 0
        self._skipped = 0.0
        super().__init__(_NonBlockingSelector(self._wait))

    def time(self) -> float:
        return time.monotonic() + self._skipped

    def _wait(self, seconds: float | None) -> None:
        if threading.active_count() > 1:  # one may be working for the agent
            time.sleep(0.0005)
        elif seconds is None or self.sleeps > _MAX_SLEEPS:
            self.on_standstill()
        else:
            self.sleeps += 1
            self._skipped += seconds
            self.on_sleep(seconds)
