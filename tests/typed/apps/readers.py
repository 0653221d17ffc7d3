"""Agents that read one topic, each in its own way, and report what they received."""

import faust

from provenance_plugin.rules.elements import ELEMENT_CURSOR, bindings_from_json
from provenance_plugin.typed import each, typed_topic
from provenance_plugin.typed.bindings import declared_bindings
from tests.support.app import make_app, named
from tests.typed.schemas import OXYGEN, PRESSURE, VITALS

# With this setting, Faust shares one event among the channels of a topic.
app = make_app(cython_optimizations=True)
seen, bad = app.topic(named("seen")), app.topic(named("bad"))
pressures = typed_topic(app, named("vitals"), reads=PRESSURE, on_error=bad)
oxygen = typed_topic(app, named("vitals"), reads=OXYGEN, on_error="skip")
raw = app.topic(named("vitals"), value_serializer="raw")
copies = typed_topic(app, named("copies"), writes=PRESSURE)
soon = typed_topic(app, named("soon"), writes=OXYGEN)
grouped = typed_topic(app, named("grouped"), writes=VITALS, reads=OXYGEN)
packed = typed_topic(
    app, named("packed"), fields=["ts", "mv"], elements=each("mv", "ts", 2), on_error="skip"
)


@app.agent(pressures)
async def pressure(stream):
    async for event in stream.events():
        await event.send(seen, key="pressure")
        await event.forward(copies, value=event.value)


@app.agent(oxygen)
async def saturation(stream):
    async for value in stream:
        await seen.send(key="oxygen", value=value)
        soon.send_soon(value=value)


@app.agent(raw)
async def untyped(stream):
    async for event in stream.events():
        await seen.send(key="raw", value=event.message.offset)


@app.agent(grouped)
async def regrouped(stream):
    async for value in stream.group_by(lambda value: "all", name="all"):
        bindings = bindings_from_json(declared_bindings(app))
        fields = bindings[regrouped.name, faust.current_event().message.topic].fields
        await seen.send(key="regrouped", value=[value, fields])


@app.agent(packed)
async def samples(stream):
    async for value in stream:
        for sample in packed.elements(value):
            await seen.send(key="sample", value=[ELEMENT_CURSOR.get(), sample])
        await seen.send(key="sample", value=[ELEMENT_CURSOR.get(), None])
