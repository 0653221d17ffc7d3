"""The daily fluctuation of a river's conductivity, in plain Faust.

    sensor-* -> union -> readings -> mean -> means -> extremes -> ranges -> spread -> fluctuation

This is the reference application of Huq, Apers and Wombacher, "Fine-Grained Provenance Inference
for a Large Processing Chain with Non-materialized Intermediate Views".

Windows go by event time, are named by their start, and hold (start, end]. Each reading says when
its sensor last reported, so a silent sensor can be told from a late one. An hour closes when every
sensor has passed its end, and the results do not depend on how the sensors' topics interleave.
"""

import os
from collections.abc import AsyncIterable
from datetime import datetime, timedelta
from typing import TypedDict

import faust

BROKERS = os.environ["FAUST_PROVENANCE_BROKER"].split(",")
PREFIX = os.environ.get("RIVER_PREFIX", "")
STATIONS = tuple(os.environ.get("RIVER_STATIONS", "upstream,midstream,downstream").split(","))
HOUR = timedelta(hours=1)


class Reading(TypedDict):
    time: str
    conductivity: float  # µS/cm
    since: str  # the sensor's previous reading; at first, a time before any sensor's first


class HourPart(TypedDict):
    hour: str
    conductivity: float | None
    closes: bool  # this sensor will add no more to this hour


class Mean(TypedDict):
    hour: str
    mean: float | None


class Range(TypedDict):
    day: str
    highest: float
    lowest: float


app = faust.App(
    f"{PREFIX}river",
    broker=[f"kafka://{broker}" for broker in BROKERS],
    topic_partitions=1,
    topic_disable_leader=True,
    web_bind="127.0.0.1",
    producer_linger=0.02,
    # One worker does all the work, so there are no others to wait for.
    stream_recovery_delay=0.05,
)

sensors = app.topic(*(f"{PREFIX}sensor-{station}" for station in STATIONS))
readings = app.topic(f"{PREFIX}readings")
means = app.topic(f"{PREFIX}means")
ranges = app.topic(f"{PREFIX}ranges")
fluctuation = app.topic(f"{PREFIX}fluctuation")

# By hour. Totals are in thousandths, because a sum of integers is the same in any order.
totals = app.Table("totals", default=int)
counts = app.Table("counts", default=int)
closings = app.Table("closings", default=int)
# By day.
highest = app.Table("highest")
lowest = app.Table("lowest")


@app.agent(sensors)
async def union(stream: AsyncIterable[Reading]) -> None:
    async for reading in stream:
        time = datetime.fromisoformat(reading["time"])
        since = datetime.fromisoformat(reading["since"])
        start = since.replace(minute=0, second=0, microsecond=0)
        while start + HOUR < time:
            silence = HourPart(hour=start.isoformat(" ", "minutes"), conductivity=None, closes=True)
            await readings.send(value=silence)
            start += HOUR
        part = HourPart(
            hour=start.isoformat(" ", "minutes"),
            conductivity=reading["conductivity"],
            closes=time == start + HOUR,
        )
        await readings.send(value=part)


@app.agent(readings)
async def mean(stream: AsyncIterable[HourPart]) -> None:
    async for part in stream:
        hour = part["hour"]
        if part["conductivity"] is not None:
            totals[hour] += round(part["conductivity"] * 1000)
            counts[hour] += 1
        if part["closes"]:
            closings[hour] += 1
            if closings[hour] == len(STATIONS):
                count = counts[hour]
                value = round(totals[hour] / count / 1000, 3) if count else None
                await means.send(value=Mean(hour=hour, mean=value))
                del closings[hour]
                if count:
                    del totals[hour], counts[hour]


@app.agent(means)
async def extremes(stream: AsyncIterable[Mean]) -> None:
    async for hourly in stream:
        day, clock = hourly["hour"].split()
        value = hourly["mean"]
        if value is not None:
            highest[day] = max(highest.get(day, value), value)
            lowest[day] = min(lowest.get(day, value), value)
        if clock == "23:00" and day in highest:
            await ranges.send(value=Range(day=day, highest=highest[day], lowest=lowest[day]))
            del highest[day], lowest[day]


@app.agent(ranges)
async def spread(stream: AsyncIterable[Range]) -> None:
    async for daily in stream:
        difference = round(daily["highest"] - daily["lowest"], 3)
        await fluctuation.send(value={"day": daily["day"], "fluctuation": difference})
