"""Keeps a step current in the threads that it gives work to.

`run_in_executor` passes no context on. Only the listener's own variables are carried, so the app's
code sees what it would without capture.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

import wrapt

_Result = TypeVar("_Result")

# The variables that say which step is current. Each holds None outside any step.
CARRIED: list[ContextVar[Any]] = []


def carrying(function: Callable[..., _Result]) -> Callable[..., _Result]:
    """The function, to be called in another thread as part of the step that is current now."""
    current = [(variable, step) for variable in CARRIED if (step := variable.get()) is not None]
    if not current:
        return function

    def in_step(*args: Any, **kwargs: Any) -> _Result:
        tokens = [variable.set(step) for variable, step in current]
        try:
            return function(*args, **kwargs)
        finally:
            for token in tokens:
                token.var.reset(token)

    return in_step


@cache
def install() -> None:
    def submit(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
        # A pool of interpreters is a subclass, and cannot be sent a closure.
        if args and type(instance).__module__ != "concurrent.futures.interpreter":
            args = (carrying(args[0]), *args[1:])
        return wrapped(*args, **kwargs)

    wrapt.wrap_function_wrapper(ThreadPoolExecutor, "submit", submit)
