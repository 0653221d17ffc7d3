"""The loads as plain Faust agents. BENCH_LOAD picks one, and BENCH_WORKER names this worker."""

import gc
import os

from tests.support.app import make_app, named

WORKER = os.environ["BENCH_WORKER"]
LOAD, _, OPTION = os.environ["BENCH_LOAD"].partition(":")
SIZE = int(OPTION) if LOAD == "window" else 0

# Faust's own commit and heartbeat intervals, in place of the tests' quick ones.
app = make_app(
    WORKER,
    store="rocksdb://" if OPTION == "rocksdb" else "memory://",
    broker_commit_interval=3600 if os.environ.get("BENCH_NO_COMMITS") else 2.8,
    broker_heartbeat_interval=3,
    broker_session_timeout=60,
)
source, inner, out = (app.topic(named(name)) for name in ("in", f"{WORKER}-inner", f"{WORKER}-out"))
first, second = app.Table("first", default=int), app.Table("second", default=int)

if endpoint := os.environ.get("BENCH_OTLP"):
    from faust.contrib.opentelemetry import setup_opentelemetry
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(endpoint)))
    trace.set_tracer_provider(provider)
    setup_opentelemetry(app)


@app.task
async def collect_garbage():
    """Else one worker's first full collection, of 70 ms, falls within the run and another's not."""
    gc.collect()


async def pass_some(stream):
    async for value in stream:
        if value["n"] % 100 == 99:
            await out.send(value=value)


async def subtract(stream):
    async for value in stream:
        old = first[value["k"]]
        first[value["k"]] = value["n"]
        await out.send(value={"k": value["k"], "change": value["n"] - old})


async def convert(stream):
    async for value in stream:
        await out.send(value={"n": value["n"], "v": value["v"] * 2})


async def count(stream):
    async for value in stream:
        first[value["k"]] += 1
        await out.send(key=value["k"], value=first[value["k"]])


async def sum_window(stream):
    async for value in stream:
        window = value["n"] // SIZE
        first[window] += value["v"]
        if value["n"] % 100 == 99:
            await out.send(value=first[window])


def find_stopped(target):
    async def stopped(stream):
        async for report in stream:
            if report["type"] == 0 and report["speed"] == 0:
                car, position, slot = report["vid"], report["pos"], report["time"] // 30
                for start in range(slot - 3, slot + 1):
                    first[car, position, start] += 1
                if first.pop((car, position, slot - 3)) == 4:
                    await target.send(value={"vid": car, "pos": position, "slot": slot})

    return stopped


async def find_accidents(stream):
    async for stop in stream:
        second[stop["pos"], stop["slot"]] += 1
        if second[stop["pos"], stop["slot"]] > 1:
            await out.send(value=stop)


async def find_dark_meters(stream):
    async for reading in stream:
        cell = reading["meter"], reading["hour"] // 24
        first[cell] += reading["consumption"]
        if reading["hour"] % 24 == 23 and first.pop(cell) == 0:
            await inner.send(value={"meter": cell[0], "day": cell[1]})


async def find_blackouts(stream):
    async for dark in stream:
        second[dark["day"]] += 1
        if second[dark["day"]] > 7:
            await out.send(value={"day": dark["day"]})


async def find_heavy_days(stream):
    async for reading in stream:
        cell = reading["meter"], reading["hour"] // 24
        first[cell] += reading["consumption"]
        if reading["hour"] % 24 == 23 and (total := first.pop(cell)) > 200:
            second[cell] = reading["consumption"]
            await inner.send(value={"meter": cell[0], "day": cell[1], "total": total})


async def find_anomalies(stream):
    async for day in stream:
        if abs(day["total"] - second.pop((day["meter"], day["day"]))) > 200:
            await out.send(value=day)


if os.environ.get("BENCH_ANNOTATED"):
    from benchmarks.cost.annotated import agents_for

    agents = agents_for(LOAD, inner, out, first, second)
else:
    agents = {
        "filter": [pass_some],
        "map": [convert],
        "counter": [count],
        "change": [subtract],
        "window": [sum_window],
        "stopped": [find_stopped(out)],
        "accident": [find_stopped(inner), find_accidents],
        "blackout": [find_dark_meters, find_blackouts],
        "anomaly": [find_heavy_days, find_anomalies],
    }[LOAD]
for topic, agent in zip((source, inner), agents, strict=False):
    app.agent(topic)(agent)
