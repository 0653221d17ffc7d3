"""Sends the example apps their synthetic input, unless an earlier start has."""

import asyncio
import contextlib
import os
from pathlib import Path

from provenance_plugin.demo import ecg, patients, river, sensors
from provenance_plugin.demo.stage import Stage
from provenance_plugin.kafka.cluster import Cluster


async def has_records(stage: Stage, topic: str) -> bool:
    async with Cluster(stage.traffic.connection) as cluster:
        return any(extent.end for extent in (await cluster.extents([(topic, 0)])).values())


with contextlib.ExitStack() as stack:
    stage = Stage(stack, Path.cwd(), os.environ["FAUST_PROVENANCE_BROKER"], "")
    stage.settings["FAUST_PROVENANCE_REGISTRY"] = os.environ["FAUST_PROVENANCE_REGISTRY"]
    if not asyncio.run(has_records(stage, "readings")):
        river.stream(stage, sensors.synthetic())
    if not asyncio.run(has_records(stage, "ecg")):
        ward = patients.synthetic()
        ecg.stream(stage, ward, ecg.plan(ward))
