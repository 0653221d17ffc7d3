"""`demo ecg`: what lies behind an alert, and which alerts does a faulty reading spoil?"""

import argparse
import asyncio
import runpy
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from provenance_plugin.bundled import bundle_root
from provenance_plugin.demo import patients
from provenance_plugin.demo.patients import Patient
from provenance_plugin.demo.stage import DemoRunner, say, show, staged, step
from provenance_plugin.demo.traffic import Keyed
from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats.address import Address
from provenance_plugin.formats.answer import addresses_in
from provenance_plugin.local.registry import VERSION, LocalRegistry
from provenance_plugin.render.text import counted
from provenance_plugin.settings import variable
from provenance_plugin.typed import framing
from provenance_plugin.typed.decoder import Decoder
from provenance_plugin.typed.registry import Registry
from provenance_plugin.typed.schema import Schema

APP = "agents.ecg"
_TOPICS = ("ecg", "vitals", "beats", "intervals", "rhythms", "alerts")
_SLIPPED_CUFF = {"systolic": 58, "diastolic": 31}

# Records' values by their addresses.
SentValues = Mapping[Address, Any]


class DemoPlan(NamedTuple):
    alerts: int  # how many to wait for
    patient: str  # whose cuff slips,
    time: int  # and when


def run(args: argparse.Namespace) -> None:
    ward = patients.load(args.data) if args.data else patients.synthetic()
    planned = plan(ward)
    say("This is an example, and not a medical device.")
    with staged(args.broker) as stage:
        start(stage)
        sent, alerts = stream(stage, ward, planned)
        alert, faulty = explain(stage, sent, alerts)
        if args.keep:
            stage.keep(["topology", f"find {alert.topic}", f"why {alert}", f"impact {faulty}"])


def plan(ward: Sequence[Patient]) -> DemoPlan:
    """Runs the app's logic ahead of it, so that the fault can be planted where it matters."""
    logic = runpy.run_path(str(bundle_root() / "agents" / "ecg_signal.py"))
    size, abnormal = logic["INTERVALS_JUDGED"], []
    for patient in ward:
        whole = {"ts": 0, "hz": patient.hz, "microvolts": patient.microvolts}
        times = [beat["ts"] for beat in logic["detect"](None, whole)[1]]
        for end in range(size, len(times), size):
            intervals = [
                later - earlier for earlier, later in pairwise(times[end - size : end + 1])
            ]
            if logic["judge"](intervals)[0] != "NORMAL":
                abnormal.append((patient.name, times[end]))
    if not abnormal:
        raise ProvenanceError(
            "These signals raise no alert, so there is nothing to explain. "
            "Use a record with an abnormal rhythm, or leave out --data."
        )
    name, time = abnormal[len(abnormal) // 4]
    return DemoPlan(len(abnormal), name, int(time - time % patients.VITALS_EVERY))


def start(stage: DemoRunner, app: str = APP) -> None:
    registry = LocalRegistry(stage.folder / "registry")
    stage.stack.callback(registry.stop)
    with step(f"Started Apicurio Registry {VERSION}"):
        registry.start()
    stage.settings[variable("REGISTRY")] = registry.url
    with step("Started the ECG app with FAUST_PROVENANCE=1, and the service"):
        stage.traffic.create_topics(stage.prefix + topic for topic in _TOPICS)
        env = {"ECG_PREFIX": stage.prefix, "ECG_PARTITIONS": "1"}
        stage.serve(*(() if app == APP else ("-A", app)), env=env)  # a variant may need replay
        stage.worker(app, env)
        stage.wait_ready()


def stream(
    stage: DemoRunner, ward: Sequence[Patient], planned: DemoPlan
) -> tuple[SentValues, SentValues]:
    """Sends the signals. Gives the records sent, each with its patient, and the alerts."""
    vitals = [(patient.name, value) for patient in ward for value in patients.vital_signs(patient)]
    for name, value in vitals:
        if (name, value["ts"]) == (planned.patient, planned.time):
            value["bp"] = _SLIPPED_CUFF
    packets = [(patient.name, value) for patient in ward for value in patients.packets(patient)]
    with step(
        f"Streamed {sum(len(patient.microvolts) for patient in ward):,} samples of "
        f"{counted(len(ward), 'patient')}, in {len(packets):,} records, "
        f"into {counted(planned.alerts, 'alert')}"
    ):
        sent = _send(stage, "vitals", "vital_signs", vitals) | _send(
            stage, "ecg", "packet", packets
        )
        results = stage.traffic.read(f"{stage.prefix}alerts", planned.alerts)
    decoder = Decoder(stage.settings[variable("REGISTRY")])
    return sent, {address: decoder.decode(value) for address, value in results.items()}


def explain(stage: DemoRunner, sent: SentValues, alerts: SentValues) -> tuple[Address, Address]:
    """Traces the gravest alert back, and its lowest reading forward. Gives both addresses."""
    gravest = max(alerts, key=lambda address: alerts[address]["level"])
    say(f"\nThe gravest is {_described(alerts[gravest])}. Why?")
    answer = stage.why(gravest)
    show(f"why {gravest}", answer)

    readings = {at: sent[at][1] for at in _addresses(answer["sources"], f"{stage.prefix}vitals")}
    if not readings:
        raise ProvenanceError("The answer reaches no pressure reading. Its gaps, above, say why.")
    _summarize(stage, answer, sent, readings)

    faulty = min(readings, key=lambda address: readings[address]["bp"]["systolic"])
    say(f"\nThe cuff had slipped for {_pressure(readings[faulty])}. What did that reading affect?")
    answer = stage.impact(faulty)
    show(f"impact {faulty}", answer)
    spoilt = _addresses(answer["derived"], gravest.topic)
    say(f"\nWithdraw {counted(len(spoilt), 'alert')} of {len(alerts)}:")
    for address in spoilt:
        say(f"    {address}  {_described(alerts[address])}")
    return gravest, faulty


def _summarize(
    stage: DemoRunner, answer: dict[str, Any], sent: SentValues, readings: SentValues
) -> None:
    beats = [
        f"{record['value']['ts']:.2f}"
        for node in answer["nodes"]
        if node.get("topic") == f"{stage.prefix}beats"
        for record in node["records"]
    ]
    say(f"\nFor patient {sent[next(iter(readings))][0]}:")
    say(f"    {counted(len(beats), 'beat')}, at {', '.join(beats)} s")
    pressures = ", ".join(map(_pressure, readings.values()))
    say(f"    {counted(len(readings), 'pressure reading')}: {pressures}")
    for entry in answer["sources"]:
        if spans := entry.get("elements"):
            count = sum(last - first + 1 for _, first, last in spans)
            first, last = (
                Address(entry["topic"], entry["partition"], offset, index)
                for offset, index in ((spans[0][0], spans[0][1]), (spans[-1][0], spans[-1][2]))
            )
            say(f"    {counted(count, 'sample')}, from {first} to {last}")


def _send(
    stage: DemoRunner, topic: str, schema_name: str, values: list[tuple[str, dict[str, Any]]]
) -> dict[Address, Any]:
    """Sends each patient's values in Avro, in order of time, as bedside monitors would."""
    topic = stage.prefix + topic
    schema = Schema.load(bundle_root() / "schemas" / "ecg" / f"{schema_name}.avsc")
    registry = Registry(stage.settings[variable("REGISTRY")])
    prefix = framing.prefix(asyncio.run(registry.register(f"{topic}-value", schema)))
    values = sorted(values, key=lambda pair: pair[1]["ts"])
    records = [Keyed(name.encode(), prefix + schema.encode(value)) for name, value in values]
    return dict(zip(stage.traffic.send({topic: records}), values, strict=True))


def _addresses(entries: Iterable[dict[str, Any]], topic: str) -> list[Address]:
    return [address for address in addresses_in(entries) if address.topic == topic]


def _described(alert: dict[str, Any]) -> str:
    return (
        f"level {alert['level']} at {alert['ts']:.1f} s: {alert['kind'].lower()} rhythm, "
        f"{alert['bpm']:.0f} a minute, lowest systolic {alert['systolic']}"
    )


def _pressure(reading: dict[str, Any]) -> str:
    return f"{reading['bp']['systolic']}/{reading['bp']['diastolic']} at {reading['ts']} s"
