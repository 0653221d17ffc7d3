import asyncio
import contextlib
from types import SimpleNamespace

import faust
import pytest
from faust import web

from provenance_plugin.faust_private import inventory


@pytest.fixture
async def app():
    return faust.App("inventory", broker="kafka://127.0.0.1:1")  # never started


def noting(calls, label):
    def decorator(function):
        async def noted(*args, **kwargs):
            calls.append(label)
            return await function(*args, **kwargs)

        return noted

    return decorator


async def test_each_kind_is_found_under_a_name_of_its_own(app):
    async def work():
        pass

    async def show(self, request):
        pass

    app.timer(1)(work)
    app.crontab("* * * * *")(work)
    app.task(work)
    app.page("/")(show)
    name = f"{__name__}.{work.__qualname__}"
    assert [(a.name, a.kind, a.function) for a in inventory.activations(app)] == [
        (name, "timer", work),
        (f"{name}#2", "timer", work),
        (f"{name}#3", "task", work),
        (f"{__name__}.show", "page", show),
    ]


async def test_a_timer_is_wrapped_once_for_each_firing(app):
    calls, twice = [], asyncio.Event()

    async def tick(given):
        calls.append(given)
        if len(calls) >= 4:
            twice.set()
            await asyncio.Future()

    run = app.timer(0.01)(tick)
    for label in ("first run", "second run"):
        inventory.activations(app)[0].wrap(noting(calls, label))
    task = asyncio.create_task(run())
    await asyncio.wait_for(twice.wait(), 10)
    task.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await task
    assert calls == ["second run", app, "second run", app]
    assert inventory.activations(app)[0].function is tick


async def test_a_task_without_parameters_is_still_called_without_the_app(app):
    calls = []

    @app.task
    async def once():
        return "done"

    inventory.activations(app)[0].wrap(noting(calls, "step"))
    assert (await once(), calls) == ("done", ["step"])


@pytest.mark.parametrize("in_blueprint", [False, True])
async def test_each_request_is_wrapped_once(app, in_blueprint):
    class Counts(web.View):
        async def get(self, request):
            return self.text("got")

        async def post(self, request):
            return self.text("posted")

    if in_blueprint:
        blueprint = web.Blueprint("counts")
        blueprint.route("/counts")(Counts)
        app.web.blueprints.add("/", blueprint)
    else:
        app.page("/counts")(Counts)
    calls = []
    for label in ("first run", "second run"):
        (page,) = inventory.activations(app)
        page.wrap(noting(calls, label))
    app.web.blueprints.apply(app.web)
    requests = [SimpleNamespace(method=m, match_info={}) for m in ("GET", "POST", "HEAD")]
    texts = [(await app.web.views["/counts"](request)).text for request in requests]
    assert (texts, calls) == (["got", "posted", "got"], ["second run"] * 3)
    assert [a.name for a in inventory.activations(app)] == [page.name]


async def test_an_agents_parts_are_read_without_making_its_topic(app):
    out = app.topic("out")

    @app.agent(name="plain", sink=[out], value_type=bytes, key_serializer="raw")
    async def plain(stream):
        pass

    named = inventory.agent_channel(plain)
    assert plain._channel is None
    assert named == plain.channel.get_topic_name()
    assert inventory.agent_channel(plain) is plain.channel
    assert inventory.agent_sinks(plain) == [out]
    assert inventory.agent_formats(plain) == [None, None, bytes, "raw"]


async def test_callbacks_are_found(app):
    assigned, changed, recovered, closed = (lambda *args: None for _ in range(4))
    app.on_partitions_assigned.connect(assigned)
    table = app.Table("t", on_changelog_event=changed, on_recover=recovered, on_window_close=closed)
    service, sensor = app.service(type("S", (faust.Service,), {})), faust.Sensor()
    app.sensors.add(sensor)
    found = list(inventory.callbacks(app))
    assert all(c in found for c in (assigned, changed, recovered, service, sensor))
    assert inventory.window_callback(table) is closed
    assert inventory.stream_processors(app.channel().stream(processors=[closed])) == [closed]
