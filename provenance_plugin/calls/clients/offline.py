"""Lets a client connect, flush and close in a replay, where it has no server."""

import inspect
from collections.abc import Callable
from typing import Any

import wrapt

from provenance_plugin.calls.adapter import is_replaying


def in_replay(owner: type, *names: str, do: Callable[..., object] = lambda *_, **__: None) -> None:
    """There `do` takes the place of each of these methods that this version of the library has."""

    async def later(*args: Any, **kwargs: Any) -> object:
        return do(*args, **kwargs)

    def wrapper(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
        if not is_replaying():
            return wrapped(*args, **kwargs)
        return (later if inspect.iscoroutinefunction(wrapped) else do)(instance, *args, **kwargs)

    for name in names:
        if hasattr(owner, name):
            wrapt.wrap_function_wrapper(owner, name, wrapper)
