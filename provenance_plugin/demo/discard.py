"""`demo --discard`: the same answers, with nothing kept between an example's agents."""

import argparse
import json
import shlex
import time
from collections.abc import Sequence

from provenance_plugin.demo import river, sensors
from provenance_plugin.demo.discard_scales import Tollgate, count_kept, weigh
from provenance_plugin.demo.stage import DemoRunner, say, show, staged, step
from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats.address import Address
from provenance_plugin.render.replay import render_verify, render_whatif
from provenance_plugin.settings import Topics, variable

_EMPTY_SECONDS = 120
_RIVER_INNER = ("readings", "means", "ranges")
_ECG_INNER = ("beats", "intervals", "rhythms")


def run(args: argparse.Namespace) -> None:
    (_river if args.example == "river" else _ecg)(args)


def _river(args: argparse.Namespace) -> None:
    stations = sensors.load(args.data, args.date_order) if args.data else sensors.synthetic()
    with staged(args.broker) as stage:
        stage.settings[variable("DISCARD_SECONDS")] = "2"
        river.start(stage, stations, "agents.river_grouped")
        with _tollgate(stage, _RIVER_INNER) as inner:
            readings, fluctuations = river.stream(stage, stations)
            _wait_until_empty(stage, _RIVER_INNER)
        largest, worst = river.explain(stage, readings, fluctuations)
        say("\nThe means and ranges behind it are gone from Kafka. Replay makes them again:")
        show(f"why {largest}", stage.why(largest))
        before = readings[worst._replace(offset=max(0, worst.offset - 1))]
        corrected = readings[worst] | {"conductivity": before["conductivity"]}
        say("\nWhat if the worst reading had been like the one before it?")
        commands = _replay(stage, largest, worst, corrected)
        _print_bytes(stage, [*(f"sensor-{name}" for name in stations), "fluctuation"], inner.size)
        if args.keep:
            stage.keep(["topology", f"why {largest}", *commands])


def _ecg(args: argparse.Namespace) -> None:
    from provenance_plugin.demo import ecg, patients  # they need the avro extra

    ward = patients.load(args.data) if args.data else patients.synthetic()
    planned = ecg.plan(ward)
    say("This is an example, and not a medical device.")
    with staged(args.broker) as stage:
        stage.settings[variable("DISCARD_SECONDS")] = "2"
        ecg.start(stage, "agents.ecg_grouped")
        with _tollgate(stage, _ECG_INNER) as inner:
            sent, alerts = ecg.stream(stage, ward, planned)
            _wait_until_empty(stage, _ECG_INNER)
        alert, faulty = ecg.explain(stage, sent, alerts)
        say("\nWhat if that reading had never come?")
        commands = _replay(stage, alert, faulty, None)
        _print_bytes(stage, ["ecg", "vitals", "alerts"], inner.size)
        if args.keep:
            stage.keep(["topology", f"why {alert}", *commands])


def _tollgate(stage: DemoRunner, names: Sequence[str]) -> Tollgate:
    return Tollgate(stage.traffic.connection, [stage.prefix + name for name in names])


def _wait_until_empty(stage: DemoRunner, names: Sequence[str]) -> None:
    deadline, topics = time.monotonic() + _EMPTY_SECONDS, [stage.prefix + name for name in names]
    with step(f"Discarded every record of {', '.join(names[:-1])} and {names[-1]}"):
        while left := count_kept(stage.traffic.connection, topics):
            stage.check()
            if time.monotonic() > deadline:
                raise ProvenanceError(
                    f"{left:,} inner records were not discarded. This needs Apache Kafka, "
                    "and the right to delete records."
                )
            time.sleep(0.2)


def _replay(stage: DemoRunner, output: Address, faulty: Address, value: object) -> list[str]:
    change = "--drop" if value is None else f"--value {shlex.quote(json.dumps(value))}"
    whatif = {"kind": "whatif", "record": str(faulty), "value": value, "drop": value is None}
    commands = [f"whatif {faulty} {change}", f"verify {output}"]
    verify: dict[str, object] = {"kind": "verify", "record": str(output)}
    queries = [(whatif, render_whatif), (verify, render_verify)]
    for command, (query, render) in zip(commands, queries, strict=True):
        answer = stage.client.ask(query)
        if answer["error"]:
            raise ProvenanceError(f"The service had no answer: {answer['error']}")
        say(f"\n$ faust-provenance {command}\n{render(answer)}")
    return commands


def _print_bytes(stage: DemoRunner, boundary: Sequence[str], inner: int) -> None:
    connection, own = stage.traffic.connection, Topics(stage.settings[variable("PREFIX")])
    kept = weigh(connection, [stage.prefix + name for name in boundary])
    journal, snapshots = (weigh(connection, [topic]) for topic in (own.journal, own.snapshots))
    rows = [
        ("inputs and outputs", kept, kept),
        ("inner topics", inner, 0),
        ("journal", journal, journal),
        ("snapshots", 0, snapshots),
        ("bytes kept", kept + inner + journal, kept + journal + snapshots),
    ]
    say(f"\n{'':<20}{'keeping all':>14}{'with --discard':>16}")
    say(
        "\n".join(
            f"{name:<20}{keeping:>14,}{discarding:>16,}" for name, keeping, discarding in rows
        )
    )
    say("The tables' changelogs are the same either way, and Kafka compacts them.")
