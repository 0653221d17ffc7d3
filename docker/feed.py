"""`feed.py topics` makes the example apps' topics, and `feed.py records` sends their input once."""

import asyncio
import contextlib
import os
import sys
from pathlib import Path

from provenance_plugin.demo import ecg, patients, river, sensors
from provenance_plugin.demo.stage import DemoRunner
from provenance_plugin.kafka.cluster import Cluster

RIVER_TOPICS = ("readings", "means", "ranges", "fluctuation")
ECG_TOPICS = ("ecg", "vitals", "beats", "intervals", "rhythms", "alerts")


async def has_records(stage: DemoRunner, topic: str) -> bool:
    async with Cluster(stage.traffic.connection) as cluster:
        return any(extent.end for extent in (await cluster.extents([(topic, 0)])).values())


with contextlib.ExitStack() as stack:
    stage = DemoRunner(stack, Path.cwd(), os.environ["FAUST_PROVENANCE_BROKER"], "")
    stage.settings["FAUST_PROVENANCE_REGISTRY"] = os.environ["FAUST_PROVENANCE_REGISTRY"]
    stations, ward = sensors.synthetic(), patients.synthetic()
    sensor_topics = [f"sensor-{station}" for station in stations]
    stage.traffic.create_topics([*sensor_topics, *RIVER_TOPICS, *ECG_TOPICS])
    if sys.argv[1:] == ["records"]:
        if not asyncio.run(has_records(stage, sensor_topics[0])):
            river.stream(stage, stations)
        if not asyncio.run(has_records(stage, "ecg")):
            ecg.stream(stage, ward, ecg.plan(ward))
