"""Everyday ways to keep state, each in an agent of its own. Every reading has the same sensor."""

import logging
from collections import deque

import faust

from tests.support.app import make_app, named

app = make_app()
log = logging.getLogger(__name__)


class Reading(faust.Record):
    sensor: str
    value: int
    at: int


readings = app.topic(named("readings"), value_type=Reading)
out = app.topic(named("out"), key_type=str)

last_value = app.Table("last_value", default=int)
last_seen, last_reading = app.Table("last_seen"), app.Table("last_reading", value_type=Reading)
previous, before_previous = app.Table("previous", default=int), app.Table("before", default=int)
guarded, helped = app.Table("guarded"), app.Table("helped", default=int)
first, yielded = app.Table("first"), app.Table("yielded", default=int)
levels, calls = app.Table("levels", default=int), app.Table("calls", default=int)
times, values = app.Table("times", default=int), app.Table("values", default=int)
logged, statuses = app.Table("logged", default=int), app.Table("statuses", default=str)
streaks, totals = app.Table("streaks", default=int), app.Table("totals", default=int)
highest, changed = app.Table("highest", default=int), app.Table("changed", default=int)
recent, fields = app.Table("recent", default=list), app.Table("fields", default=dict)
tally = app.Table("tally", default=lambda: {"sent": 0})
last_two = app.Table("last_two", default=list)
window = deque(maxlen=3)
latest = 0


@app.agent(readings)
async def difference(stream):
    async for reading in stream:
        old = last_value[reading.sensor]
        last_value[reading.sensor] = reading.value
        await out.send(key="difference", value=reading.value - old)


@app.agent(readings)
async def time_since_last(stream):
    async for reading in stream:
        seen = last_seen.get(reading.sensor)
        if seen is not None:
            await out.send(key="time_since_last", value=reading.at - seen)
        last_seen[reading.sensor] = reading.at


@app.agent(readings)
async def whole_record(stream):
    async for reading in stream:
        if reading.sensor in last_reading:
            rise = reading.value - last_reading[reading.sensor].value
            await out.send(key="whole_record", value=rise)
        last_reading[reading.sensor] = reading


@app.agent(readings)
async def shift(stream):
    async for reading in stream:
        key = reading.sensor
        await out.send(key="shift", value=reading.value + previous[key] + before_previous[key])
        before_previous[key] = previous[key]
        previous[key] = reading.value


@app.agent(readings)
async def first_time_raises(stream):
    async for reading in stream:
        try:
            old = guarded[reading.sensor]
        except KeyError:
            old = reading.value
        guarded[reading.sensor] = reading.value
        await out.send(key="first_time_raises", value=reading.value - old)


def swap(table, key, value):
    old = table[key]
    table[key] = value
    return old


@app.agent(readings)
async def through_a_helper(stream):
    async for reading in stream:
        old = swap(helped, reading.sensor, reading.value)
        await out.send(key="through_a_helper", value=reading.value - old)


@app.agent(readings)
async def baseline(stream):
    async for reading in stream:
        if reading.sensor not in first:
            first[reading.sensor] = reading.value
        await out.send(key="baseline", value=reading.value - first[reading.sensor])


@app.agent(readings, sink=[app.topic(named("sunk"))])
async def to_a_sink(stream):
    async for reading in stream:
        old, yielded[reading.sensor] = yielded[reading.sensor], reading.value
        yield reading.value - old


@app.agent(readings)
async def beside_a_counter(stream):
    async for reading in stream:
        calls[reading.sensor] = calls[reading.sensor] + 1
        old = levels[reading.sensor]
        levels[reading.sensor] = reading.value
        await out.send(key="beside_a_counter", value=reading.value - old)


@app.agent(readings)
async def rate(stream):
    async for reading in stream:
        seconds = reading.at - times[reading.sensor]
        rise = reading.value - values[reading.sensor]
        times[reading.sensor], values[reading.sensor] = reading.at, reading.value
        await out.send(key="rate", value=round(rise / max(seconds, 1), 2))


@app.agent(readings)
async def only_logged(stream):
    async for reading in stream:
        log.debug("%s was %s", reading.sensor, logged[reading.sensor])
        logged[reading.sensor] = reading.value
        await out.send(key="only_logged", value=reading.value)


@app.agent(readings)
async def transition(stream):
    async for reading in stream:
        old, new = statuses[reading.sensor], "high" if reading.value > 5 else "low"
        statuses[reading.sensor] = new
        if old != new:
            await out.send(key="transition", value=f"{old} to {new}")


@app.agent(readings)
async def streak(stream):
    async for reading in stream:
        if reading.value > 5:
            streaks[reading.sensor] += 1
        else:
            streaks[reading.sensor] = 0
        await out.send(key="streak", value=streaks[reading.sensor])


@app.agent(readings)
async def local_variable(stream):
    before = None
    async for reading in stream:
        if before is not None:
            await out.send(key="local_variable", value=reading.value - before.value)
        before = reading


@app.agent(readings)
async def global_variable(stream):
    global latest
    async for reading in stream:
        await out.send(key="global_variable", value=reading.value - latest)
        latest = reading.value


@app.agent(readings)
async def running_total(stream):
    async for reading in stream:
        totals[reading.sensor] += reading.value
        await out.send(key="running_total", value=totals[reading.sensor])


@app.agent(readings)
async def running_maximum(stream):
    async for reading in stream:
        highest[reading.sensor] = max(highest[reading.sensor], reading.value)
        await out.send(key="running_maximum", value=highest[reading.sensor])


@app.agent(readings)
async def written_if_changed(stream):
    async for reading in stream:
        if reading.value != changed[reading.sensor]:
            changed[reading.sensor] = reading.value
        await out.send(key="written_if_changed", value=changed[reading.sensor])


@app.agent(readings)
async def last_five(stream):
    async for reading in stream:
        recent[reading.sensor] = [*recent[reading.sensor], reading.value][-5:]
        await out.send(key="last_five", value=recent[reading.sensor])


@app.agent(readings)
async def dict_of_fields(stream):
    async for reading in stream:
        state = fields[reading.sensor]
        old = state.get("value", 0)
        state["value"] = reading.value
        fields[reading.sensor] = state
        await out.send(key="dict_of_fields", value=reading.value - old)


@app.agent(readings)
async def deque_in_a_module(stream):
    async for reading in stream:
        window.append(reading.value)
        await out.send(key="deque_in_a_module", value=sum(window))


@app.agent(readings)
async def beside_a_shared_tally(stream):
    async for reading in stream:
        key = reading.at % 2
        last_two[key] = (last_two[key] + [reading.value])[-2:]
        await out.send(key="beside_a_shared_tally", value=last_two[key])
        counts = tally["all"]
        counts["sent"] += 1
        tally["all"] = counts
