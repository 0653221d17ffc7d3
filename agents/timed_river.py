"""The river application again, with windows that timers close, in plain Faust.

    readings -> mean -> means -> extremes -> ranges -> spread -> fluctuation

Records go into windows by their Kafka timestamps. The windows are those of the worked example of
Huq, Apers and Wombacher, in ticks of 50 ms. A timer reads its window one tick after the end, or,
one time in three, two ticks after, as if the work had taken longer. So which window an inner
record lands in is left to chance, and that is what inference has to weigh.
agents/timed_river.toml describes this pipeline as a chain.
"""

import asyncio
import os
import random
import time
from typing import Any

import faust
from faust.types import EventT

BROKERS = os.environ["FAUST_PROVENANCE_BROKER"].split(",")
PREFIX = os.environ.get("RIVER_PREFIX", "")
TICK_MS = 50
MEAN, EXTREMES, SPREAD = 5, 8, 11  # each window's length and period, in ticks
KEPT_WINDOWS = 100

app = faust.App(
    f"{PREFIX}timed-river",
    broker=[f"kafka://{broker}" for broker in BROKERS],
    topic_partitions=1,
    topic_disable_leader=True,
    web_enabled=False,
    stream_recovery_delay=0.05,
)

readings = app.topic(f"{PREFIX}readings")
means = app.topic(f"{PREFIX}means")
ranges = app.topic(f"{PREFIX}ranges")
fluctuation = app.topic(f"{PREFIX}fluctuation")

# Each is keyed by the tick at which a window ends. Faust lets only agents write to a table.
totals = app.Table("totals", default=float)
reading_counts = app.Table("reading-counts", default=int)
lowest_mean = app.Table("lowest-mean")
highest_mean = app.Table("highest-mean")
mean_counts = app.Table("mean-counts", default=int)
lowest = app.Table("lowest")
highest = app.Table("highest")
range_counts = app.Table("range-counts", default=int)


def window_of(event: EventT[Any], period: int) -> int:
    return (round(event.message.timestamp * 1000) // TICK_MS // period + 1) * period


def pause(period: int) -> float:
    """A timer's interval, which wakes it shortly before its next window ends."""
    return (period - 1.75) * TICK_MS / 1000


async def closed_window(period: int) -> int:
    """Waits until the current window is due. It goes by the clock, so timers keep no state."""
    end = ((int(time.time() * 1000) // TICK_MS - 2) // period + 1) * period
    due_ms = (end + random.choice((1, 1, 2))) * TICK_MS + 2
    await asyncio.sleep(due_ms / 1000 - time.time())
    return end


@app.agent(readings)
async def add_reading(stream: faust.StreamT[Any]) -> None:
    async for event in stream.events():
        reading: Any = event.value
        window = window_of(event, MEAN)
        totals[window] += reading["conductivity"]
        reading_counts[window] += 1
        if (old := window - KEPT_WINDOWS * MEAN) in totals:
            del totals[old], reading_counts[old]


@app.timer(pause(MEAN))  # type: ignore[untyped-decorator]
async def mean() -> None:
    window = await closed_window(MEAN)
    if count := reading_counts[window]:
        await means.send(value={"window": window, "count": count, "value": totals[window] / count})


@app.agent(means)
async def add_mean(stream: faust.StreamT[Any]) -> None:
    async for event in stream.events():
        record: Any = event.value
        window, value = window_of(event, EXTREMES), record["value"]
        mean_counts[window] += 1
        lowest_mean[window] = min(lowest_mean.get(window, value), value)
        highest_mean[window] = max(highest_mean.get(window, value), value)
        if (old := window - KEPT_WINDOWS * EXTREMES) in mean_counts:
            del mean_counts[old], lowest_mean[old], highest_mean[old]


@app.timer(pause(EXTREMES))  # type: ignore[untyped-decorator]
async def extremes() -> None:
    window = await closed_window(EXTREMES)
    if count := mean_counts[window]:
        pair = [lowest_mean[window], highest_mean[window]]
        await ranges.send(value={"window": window, "count": count, "value": pair})


@app.agent(ranges)
async def add_range(stream: faust.StreamT[Any]) -> None:
    async for event in stream.events():
        record: Any = event.value
        window, (low, high) = window_of(event, SPREAD), record["value"]
        range_counts[window] += 1
        lowest[window] = min(lowest.get(window, low), low)
        highest[window] = max(highest.get(window, high), high)
        if (old := window - KEPT_WINDOWS * SPREAD) in range_counts:
            del range_counts[old], lowest[old], highest[old]


@app.timer(pause(SPREAD))  # type: ignore[untyped-decorator]
async def spread() -> None:
    window = await closed_window(SPREAD)
    if count := range_counts[window]:
        difference = highest[window] - lowest[window]
        await fluctuation.send(value={"window": window, "count": count, "value": difference})
