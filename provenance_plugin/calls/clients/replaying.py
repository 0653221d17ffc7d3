"""What adapters need to run their clients in a replay."""

import inspect
from collections.abc import Callable
from typing import Any, NoReturn

import wrapt

from provenance_plugin.calls.adapter import Adapter, Request, is_replaying
from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats.calls import ANY_TARGET


def not_recorded(adapter: Adapter, what: str, targets: tuple[str, ...] = ()) -> NoReturn:
    """Asks for a reply that no worker records, so that the listener names the gap."""
    request = Request(reads=targets or (ANY_TARGET,), rest=("never recorded", what))
    if call := adapter.begin(lambda: request):
        call.replay()
    raise ProvenanceError(f"A replay cannot give {what} of {adapter.library}.")


def in_replay(owner: object, name: str, substitute: Callable[..., Any]) -> None:
    """A replay calls `substitute` for this function or method, with `self` if it has one."""

    def wrapper(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
        if not is_replaying():
            return wrapped(*args, **kwargs)
        result = substitute(*(args if instance is None else (instance, *args)), **kwargs)
        must_await = inspect.iscoroutinefunction(wrapped) and not inspect.isawaitable(result)
        return ready(result) if must_await else result

    wrapt.wrap_function_wrapper(owner, name, wrapper)


async def ready(result: object = None) -> Any:
    return result


def nothing(*args: object, **kwargs: object) -> None: ...
