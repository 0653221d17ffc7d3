"""Makes a step of each call of a timer, a task or a page."""

from collections.abc import Awaitable, Callable
from typing import Any

from provenance_plugin.capture import failures
from provenance_plugin.faust_private import inventory


def wrap_activations(app: Any) -> None:
    for activation in inventory.activations(app):
        activation.wrap(_as_step(app, activation.name))


def _as_step(app: Any, name: str) -> Callable[[Any], Callable[..., Awaitable[Any]]]:
    def decorate(function: Any) -> Callable[..., Awaitable[Any]]:
        async def step(*args: Any, **kwargs: Any) -> Any:
            capture, entered = app.provenance_capture, None
            if capture is not None:
                with capture.guard():
                    entered = capture.enter(name)
                    if watcher := capture.watchers.get(name):
                        watcher.began(entered, [])
            try:
                return await function(*args, **kwargs)
            except Exception as error:
                failures.note(capture, error)
                raise
            finally:
                if capture is not None:
                    capture.leave(entered)

        return step

    return decorate
