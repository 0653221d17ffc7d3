import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def wait_until(condition: Callable[[], T], what: str = "a condition", timeout: float = 90) -> T:
    """The first true result of `condition`."""
    deadline = time.monotonic() + timeout
    pause = 0.01
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Waited {timeout:g} s for {what}; got {result!r}"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.25)
    return result
