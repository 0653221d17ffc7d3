"""`demo river`: why did the river's conductivity swing so far on one day?"""

import argparse
import json
import statistics
from collections.abc import Mapping
from typing import Any

from provenance_plugin.demo import sensors
from provenance_plugin.demo.stage import DemoRunner, say, show, staged, step
from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats.address import Address
from provenance_plugin.formats.answer import addresses_in
from provenance_plugin.render.text import counted

APP = "agents.river"
_DERIVED_TOPICS = ("readings", "means", "ranges", "fluctuation")

# Records' values by their addresses.
RecordValues = Mapping[Address, Any]


def run(args: argparse.Namespace) -> None:
    stations = sensors.load(args.data, args.date_order) if args.data else sensors.synthetic()
    with staged(args.broker) as stage:
        start(stage, stations)
        readings, fluctuations = stream(stage, stations)
        largest, worst = explain(stage, readings, fluctuations)
        if args.keep:
            stage.keep(["topology", f"find {largest.topic}", f"why {largest}", f"impact {worst}"])


def start(stage: DemoRunner, stations: sensors.Stations, app: str = APP) -> None:
    topics = [*(f"sensor-{station}" for station in stations), *_DERIVED_TOPICS]
    with step("Started the river app with FAUST_PROVENANCE=1, and the service"):
        stage.traffic.create_topics(stage.prefix + topic for topic in topics)
        env = {"RIVER_PREFIX": stage.prefix, "RIVER_STATIONS": ",".join(stations)}
        stage.serve(*(() if app == APP else ("-A", app)), env=env)
        stage.worker(app, env)
        stage.wait_ready()


def stream(stage: DemoRunner, stations: sensors.Stations) -> tuple[RecordValues, RecordValues]:
    """Sends the readings, and gives them and the fluctuations that came of them."""
    values = {
        f"{stage.prefix}sensor-{name}": sent for name, sent in sensors.values(stations).items()
    }
    days = len(sensors.whole_days(stations))
    sent = counted(sum(map(len, values.values())), "reading")
    with step(f"Streamed {sent} into {counted(days, 'daily fluctuation')}"):
        readings = stage.traffic.send(values)
        results = stage.traffic.read(f"{stage.prefix}fluctuation", days)
    return readings, {address: json.loads(value) for address, value in results.items()}


def explain(
    stage: DemoRunner, readings: RecordValues, fluctuations: RecordValues
) -> tuple[Address, Address]:
    """Traces the largest fluctuation back, and its worst reading forward. Gives both addresses."""
    largest = max(fluctuations, key=lambda address: fluctuations[address]["fluctuation"])
    result = fluctuations[largest]
    say(f"\nThe largest is {result['fluctuation']:g} µS/cm, on {result['day']}. Why?")
    answer = stage.why(largest, values=False)
    show(f"why {largest} --no-values", answer)

    causes = {
        address: readings[address]["conductivity"]
        for address in addresses_in(answer["sources"])
        if address in readings
    }
    if not causes:
        raise ProvenanceError("The answer reaches no reading. Its gaps, above, say why.")
    usual = statistics.median(causes.values())
    outliers = sorted(causes, key=lambda address: -abs(causes[address] - usual))[:3]
    say(f"\nThese {len(causes)} readings have a median of {usual:g} µS/cm. The furthest from it:")
    width = max(len(str(address)) for address in outliers)
    for address in outliers:
        say(f"  {address!s:<{width}}  {readings[address]['time']}  {causes[address]:>7g}")
    worst = outliers[0]
    say("\nWhat did the worst one affect?")
    show(f"impact {worst}", stage.impact(worst))
    return largest, worst
