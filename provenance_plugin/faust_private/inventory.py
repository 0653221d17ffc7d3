"""Lists the code that an app has handed to Faust: timers, tasks, pages and callbacks."""

import functools
import inspect
import weakref
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, replace
from types import CellType, FunctionType, MethodType
from typing import Any

import faust
from faust.web import View
from mode.signals import BaseSignal
from mode.utils.imports import symbol_by_name

PageHandler = Callable[..., Awaitable[Any]]
Decorator = Callable[[PageHandler], PageHandler]

_HTTP_METHODS = ("get", "post", "put", "patch", "delete", "options", "search", "head")
_TIMER_LOOPS = ("around_timer", "cron_starter")

# Not an attribute of the stand-in, because functools.wraps would copy that to other functions.
_stand_ins: "weakref.WeakSet[Any]" = weakref.WeakSet()


@dataclass(frozen=True)
class Activation:
    """Code that Faust runs with no event. `kind` is timer, task or page.

    `wrap(decorator)` makes Faust call `decorator(function)` in the function's place, once for each
    firing or request. A second call replaces the first. On a page it covers every HTTP method.
    """

    name: str
    kind: str
    function: PageHandler
    wrap: Callable[[Decorator], None]
    view: View | type[View] | None = None  # a class, until its blueprint is applied


def activations(app: faust.App) -> list[Activation]:
    """Every timer, crontab, task and page of the user's, under a name that no agent has."""
    taken = Counter(app.agents.data.keys())
    named = []
    for activation in (*map(_scheduled, app._app_tasks), *_pages(app)):
        taken[activation.name] += 1
        count = taken[activation.name]
        named.append(
            replace(activation, name=f"{activation.name}#{count}") if count > 1 else activation
        )
    return named


def handlers(view: type[View]) -> list[PageHandler]:
    """The HTTP methods that a view class defines for itself."""
    found = (inspect.getattr_static(view, method) for method in _HTTP_METHODS)
    return [handler for handler in found if handler not in vars(View).values()]


def agent_channel(agent: faust.Agent) -> object:
    """The agent's channel, or the name of the topic that Faust has yet to make for it."""
    for channel in (agent._channel, agent._channel_arg):
        if channel is not None:
            return channel
    return f"{agent.app.conf.id}-{agent.name}"


def agent_formats(agent: faust.Agent) -> list[object]:
    """The schema, models and codecs that were given to the agent in place of a topic."""
    return [agent._schema, agent._key_type, agent._value_type, *agent._channel_kwargs.values()]


def agent_sinks(agent: faust.Agent) -> list[object]:
    return list(agent._sinks)


def stream_processors(stream: Any) -> list[object]:
    return list(stream._processors)


def window_callback(table: Any) -> object:
    return table._on_window_close


def callbacks(app: faust.App) -> Iterator[object]:
    """What Faust calls outside any step: signal handlers, services, sensors and the like."""
    for signal in vars(app).values():
        if BaseSignal in type(signal).__mro__:
            # Every app in the process shares these sets.
            for_app = signal._filter_receivers.get(signal._create_id(app), ())
            for receiver in (*signal._receivers, *for_app):
                yield signal._is_alive(receiver)[1]  # older mode keeps each inside a lambda
    for table in app.tables.data.values():
        yield vars(table).get("_on_changelog_event")
        yield from vars(table).get("_recover_callbacks", ())
    yield from app._extra_services
    yield from vars(app.sensors)["_sensors"]


def _cell(function: Any) -> CellType:
    cell: CellType = function.__closure__[function.__code__.co_freevars.index("fun")]
    return cell


def _original(function: Any) -> Any:
    is_stand_in = type(function) is FunctionType and function in _stand_ins
    return vars(function)["__wrapped__"] if is_stand_in else function


def _stand_in(function: PageHandler, decorator: Decorator) -> PageHandler:
    original = _original(function)
    decorated = decorator(original)

    # Faust reads the signature, through __wrapped__, to decide whether to pass the app.
    @functools.wraps(original)
    async def stand_in(*args: Any, **kwargs: Any) -> Any:
        return await decorated(*args, **kwargs)

    _stand_ins.add(stand_in)
    return stand_in


def _name(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    named = function if type(function) in (FunctionType, MethodType) else type(function)
    return f"{named.__module__}.{named.__qualname__}"


def _scheduled(task: Any) -> Activation:
    cell, kind = _cell(task), "task"
    inner = cell.cell_contents
    if (
        type(inner) is FunctionType
        and inner.__code__.co_name in _TIMER_LOOPS
        and inner.__globals__["__name__"] == faust.App.__module__
    ):
        cell, kind = _cell(inner), "timer"
    function = _original(cell.cell_contents)

    def wrap(decorator: Decorator) -> None:
        cell.cell_contents = _stand_in(function, decorator)

    return Activation(_name(function), kind, function, wrap)


def _pages(app: faust.App) -> Iterator[Activation]:
    web = vars(app).get("web")  # the property would make a server
    if web is None:
        return
    for view in web.views.values():
        yield from _page(type(view), view, functools.partial(_wrap_view, view))
    if web.blueprints.applied or not app.conf.web_enabled:
        return
    for _, blueprint in web.blueprints._enabled:
        if isinstance(blueprint, str) and blueprint.startswith("faust."):
            continue
        routes = symbol_by_name(blueprint).routes
        for index, route in enumerate(routes):
            handler = route.handler
            view = handler if isinstance(handler, type) else View.from_handler(handler)
            yield from _page(view, view, functools.partial(_wrap_route, routes, index, view))


def _page(
    cls: type[View], view: View | type[View], wrap: Callable[[Decorator], None]
) -> Iterator[Activation]:
    own = handlers(cls)
    ours = cls.__module__.startswith("provenance_plugin.") and "._bundled." not in cls.__module__
    if own and not ours and not cls.__module__.startswith("faust."):
        yield Activation(f"{cls.__module__}.{cls.__qualname__}", "page", own[0], wrap, view)


def _wrap_view(view: Any, decorator: Decorator) -> None:
    own = handlers(type(view))
    for method, handler in view.methods.items():
        # Faust's own `head` calls `get` directly.
        if method == "head" or inspect.getattr_static(type(view), method, None) in own:
            view.methods[method] = _stand_in(handler, decorator)


def _wrap_route(routes: list[Any], index: int, view: Any, decorator: Decorator) -> None:
    """A blueprint's views are made when the server starts, so the route gets a subclass."""

    def initialise(self: View, *args: Any, **kwargs: Any) -> None:
        view.__init__(self, *args, **kwargs)
        _wrap_view(self, decorator)

    names = {"__module__": view.__module__, "__qualname__": view.__qualname__}
    subclass = type(view.__name__, (view,), {**names, "__init__": initialise})
    routes[index] = routes[index]._replace(handler=subclass)


def on_discovery_error(app: Any, handler: Callable[[str], None]) -> None:
    """In place of Faust's warning. The handler gets the module's name, with its error current."""
    app._on_autodiscovery_error = handler
