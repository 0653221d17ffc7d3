"""Arrhythmia monitoring, with typed streams and rules. An example, not a medical device.

    ecg -> detect -> beats -> measure -> intervals -> judge -> rhythms -> alert -> alerts
                                                     vitals -> (pressure only) ^

This is the reference application of IBM's Century system, for which Time-Value-Centric rules were
designed. Every record's key names its patient, and all topics need the same number of partitions.
"""

import os
from pathlib import Path
from typing import Any

import faust

from agents import ecg_signal
from provenance_plugin import Provenance, between, last
from provenance_plugin.typed import each, typed_topic

BROKERS = os.environ["FAUST_PROVENANCE_BROKER"].split(",")
PREFIX = os.environ.get("ECG_PREFIX", "")
SCHEMAS = Path(__file__).resolve().parents[1] / "schemas" / "ecg"

PRESSURE_SECONDS = 30
LOW_SYSTOLIC = 90
MAX_READINGS = 720  # kept for a patient whose vital signs run ahead of the ECG

app = faust.App(
    f"{PREFIX}ecg",
    broker=[f"kafka://{broker}" for broker in BROKERS],
    topic_partitions=int(os.environ.get("ECG_PARTITIONS", "1")),
    topic_disable_leader=True,
    web_enabled=False,
    stream_recovery_delay=0.05,
    producer_linger=0.02,
    producer_max_batch_size=262_144,
)

samples = typed_topic(
    app,
    f"{PREFIX}ecg",
    reads=SCHEMAS / "packet.avsc",
    elements=each("microvolts", start="ts", rate="hz"),
    on_error="skip",
)
pressures = typed_topic(app, f"{PREFIX}vitals", reads=SCHEMAS / "pressure.avsc", on_error="skip")
beats = typed_topic(app, f"{PREFIX}beats", writes=SCHEMAS / "beat.avsc")
intervals = typed_topic(app, f"{PREFIX}intervals", writes=SCHEMAS / "interval.avsc")
rhythms = typed_topic(app, f"{PREFIX}rhythms", writes=SCHEMAS / "rhythm.avsc")
alerts = typed_topic(app, f"{PREFIX}alerts", writes=SCHEMAS / "alert.avsc")

# By patient.
tails = app.Table("tails", key_type=bytes)
last_beats = app.Table("last_beats", key_type=bytes)
unjudged = app.Table("unjudged", key_type=bytes, default=list)
readings = app.Table("readings", key_type=bytes, default=list)


@app.agent(samples)
async def detect(stream: faust.StreamT[Any]) -> None:
    async for patient, packet in stream.items():
        tails[patient], found = ecg_signal.detect(tails.get(patient), packet)
        for beat in found:
            await beats.send(key=patient, value=beat)


@app.agent(beats)
async def measure(stream: faust.StreamT[Any]) -> None:
    async for patient, beat in stream.items():
        previous = last_beats.get(patient)
        last_beats[patient] = beat["ts"]
        if previous is not None and previous < beat["ts"]:
            interval = {"ts": beat["ts"], "rr": beat["ts"] - previous}
            await intervals.send(key=patient, value=interval)


@app.agent(intervals)
async def judge(stream: faust.StreamT[Any]) -> None:
    async for patient, interval in stream.items():
        block = [*unjudged[patient], interval["rr"]]
        if len(block) < ecg_signal.INTERVALS_JUDGED:
            unjudged[patient] = block
        else:
            unjudged[patient] = []
            kind, bpm = ecg_signal.judge(block)
            await rhythms.send(key=patient, value={"ts": interval["ts"], "kind": kind, "bpm": bpm})


@app.agent(rhythms | pressures)
async def alert(stream: faust.StreamT[Any]) -> None:
    """An alert does not wait for the pressure: it uses the readings that have arrived."""
    async for patient, value in stream.items():
        now = value["ts"]
        if "bp" in value:
            readings[patient] = [*readings[patient], [now, value["bp"]["systolic"]]][-MAX_READINGS:]
            continue
        kept = [[ts, mmhg] for ts, mmhg in readings[patient] if ts >= now - PRESSURE_SECONDS]
        readings[patient] = kept
        if value["kind"] != "NORMAL":
            lowest = min((mmhg for ts, mmhg in kept if ts <= now), default=None)
            level = 2 if lowest is not None and lowest < LOW_SYSTOLIC else 1
            await alerts.send(key=patient, value={**value, "systolic": lowest, "level": level})


prov = Provenance(app)
# The window reaches past the beat, since the detector looks ahead before it decides.
# lateness=0 says that each patient's monitor sends in order, so a search can stop early.
window = between(ecg_signal.WARM_UP, -ecg_signal.LOOK_AHEAD, time="ts", per_key=True, lateness=0)
prov.rule(detect, samples, window)
prov.rule(measure, beats, last(2, per_key=True))
prov.rule(judge, intervals, last(ecg_signal.INTERVALS_JUDGED, per_key=True))
prov.rule(alert, rhythms, last(1))
prov.rule(alert, pressures, between(PRESSURE_SECONDS, 0, time="ts", per_key=True, lateness=0))
