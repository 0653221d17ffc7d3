"""The ECG application in a real worker, with several patients on shared topics."""

import json
from collections import defaultdict

import pytest

from provenance_plugin import Client
from provenance_plugin.demo import patients
from provenance_plugin.formats.address import Address
from tests.ecg.signals import HZ, beats_of, packed, recording
from tests.support.cluster import Message
from tests.support.data import CHECKOUT
from tests.support.registry import QUERY_SCHEMA, Confluent, as_json_answer, shared_registry
from tests.support.rig import Rig
from tests.support.waiting import wait_until

TOPICS = ("ecg", "vitals", "beats", "intervals", "rhythms", "alerts")
PACKINGS = {"ones": [1], "fives": [5], "mixed": [3, 250, 1, 40, 0, 611]}
RACING = patients.waveform([0.5 * n for n in range(15)], 7.5, 100, 0)


class Ward:
    """Runs the app on each patient's packets, and keeps every record's patient and value."""

    def __init__(self, rig, packets):
        self.rig, self.confluent = rig, Confluent(shared_registry())
        self.records = {}
        rig.env |= {"FAUST_PROVENANCE_REGISTRY": shared_registry(), "ECG_PARTITIONS": "2"}
        rig.topics(*TOPICS, partitions=2)
        agent = rig.serve(wait=False)
        rig.worker("agents.ecg", env={"ECG_PREFIX": rig.named("")})
        vitals = {
            name: [
                {"ts": ts, "bp": {"systolic": 85 + ts % 47, "diastolic": 60}, "pulse": 1, "spo2": 2}
                for ts in range(0, int(sent[-1]["ts"]) + 1, 7)
            ]
            for name, sent in packets.items()
        }
        self._send("vitals", "vital_signs", vitals)
        self._send("ecg", "packet", packets)
        counts = [len(beats_of(sent)) for sent in packets.values()]
        self._read("beats", sum(counts))
        self._read("rhythms", sum((count - 1) // 8 for count in counts))
        self._read("alerts", sum(v["kind"] != "NORMAL" for v in self.of("rhythms").values()))
        agent.wait_ready()

    def _send(self, topic, schema, by_patient):
        topic = self.rig.named(topic)
        definition = json.loads((CHECKOUT / "schemas" / "ecg" / f"{schema}.avsc").read_text())
        write = self.confluent.writer(topic, definition)
        turns = [(name, value) for name, values in by_patient.items() for value in values]
        turns.sort(key=lambda turn: turn[1]["ts"])
        messages = [Message(write(value), name.encode()) for name, value in turns]
        self.records |= zip(self.rig.kafka.produce(topic, messages), turns, strict=True)

    def _read(self, topic, count):
        for record in self.rig.kafka.read(self.rig.named(topic), count, timeout=200):
            self.records[record.address] = (record.key.decode(), self.confluent.read(record))

    def of(self, topic, patient=None):
        return {
            address: value
            for address, (name, value) in self.records.items()
            if address.topic == self.rig.named(topic) and patient in (None, name)
        }

    def among(self, entries, topic):
        """The addresses on one topic that an answer's entries or nodes name."""
        return [
            Address(entry["topic"], entry["partition"], offset)
            for entry in entries
            if entry.get("topic") == self.rig.named(topic)
            for first, last in entry["ranges"]
            for offset in range(first, last + 1)
        ]

    def causative_samples(self, answer):
        """Packets that hold only the samples that the answer names, and whose they are."""
        (entry,) = [e for e in answer["sources"] if e["topic"] == self.rig.named("ecg")]
        assert len({offset for offset, _, _ in entry["elements"]}) == len(
            self.among([entry], "ecg")
        )
        packets = defaultdict(list)
        for offset, first, last in entry["elements"]:
            name, sent = self.records[Address(entry["topic"], entry["partition"], offset)]
            part = {"ts": sent["ts"] + first / sent["hz"], "hz": sent["hz"]}
            packets[name].append(part | {"microvolts": sent["microvolts"][first : last + 1]})
        return packets

    def client(self):
        return Client(self.rig.broker, prefix=self.rig.name, timeout=120)


def check_alert(ward, client, address):
    """Runs the detector again on the alert's causative set. Gives that set's samples."""
    patient, alert = ward.records[address]
    answer = client.why(address, timeout=60)
    # The agent keeps every pressure that has come, and some may be later than the alert.
    warnings = [text for text in answer["warnings"] if "later than the output's" not in text]
    assert (answer["status"], warnings) == ("complete", []), answer["gaps"]

    sent = [beat for beat in ward.of("beats", patient).values() if beat["ts"] <= alert["ts"]][-9:]
    assert [ward.records[a][1] for a in ward.among(answer["nodes"], "beats")] == sent
    samples = ward.causative_samples(answer)
    assert list(samples) == [patient]
    again = beats_of(samples[patient])
    assert [beat["energy"] for beat in again] == [beat["energy"] for beat in sent]
    assert [beat["ts"] for beat in again] == pytest.approx([b["ts"] for b in sent], abs=1e-6)

    readings = [ward.records[a] for a in ward.among(answer["sources"], "vitals")]
    assert all(name == patient and 0 <= alert["ts"] - v["ts"] <= 30 for name, v in readings)
    assert min((v["bp"]["systolic"] for _, v in readings), default=None) == alert["systolic"]
    return [sample for packet in samples[patient] for sample in packet["microvolts"]]


def test_alerts_on_real_records_follow_from_their_causative_sets(rig):
    sizes = [360, 97, 720, 501]
    ward = Ward(rig, {name: list(packed(recording(name)[0], sizes)) for name in ("100", "208")})
    with ward.client() as client:
        for name in ("100", "208"):
            alerts = list(ward.of("alerts", name))
            assert len(alerts) > 20
            for address in [*alerts[:: len(alerts) // 5], alerts[-1]]:
                assert len(check_alert(ward, client, address)) < 11 * HZ


@pytest.fixture(scope="module")
def synthetic(broker, tmp_path_factory):
    packets = {patient.name: list(patients.packets(patient)) for patient in patients.synthetic()}
    packets |= {name: list(packed(RACING, sizes, hz=100)) for name, sizes in PACKINGS.items()}
    with Rig(broker, tmp_path_factory.mktemp("ward")) as rig:
        ward = Ward(rig, packets)
        with ward.client() as client:
            yield ward, client


def test_only_abnormal_hearts_raise_alerts(synthetic):
    ward, _ = synthetic
    kinds = {n: {a["kind"] for a in ward.of("alerts", f"bed-{n}").values()} for n in (1, 2, 3)}
    assert kinds == {1: set(), 2: {"IRREGULAR"}, 3: {"FAST", "IRREGULAR"}}


def test_packing_does_not_change_the_samples_behind_an_alert(synthetic):
    ward, client = synthetic
    for name in PACKINGS:
        (address,) = ward.of("alerts", name)
        # Nine beats, from 2 s to 6 s, with 2 s before them and 0.5 s after.
        first = round((ward.records[address][1]["ts"] - 6) * 100)
        assert check_alert(ward, client, address) == RACING[first : first + 651]


def test_an_answer_shows_only_the_pressure(synthetic):
    ward, client = synthetic
    answer = client.why(next(iter(ward.of("alerts", "bed-2"))), values=True, timeout=60)
    (node,) = [n for n in answer["nodes"] if n.get("topic") == ward.rig.named("vitals")]
    assert node["fields"] == ["ts", "bp"]
    assert {tuple(record["value"]) for record in node["records"]} == {("ts", "bp")}


def settled_impact(client, address):
    def attempt():
        answer = client.impact(address)
        return not answer["pending"] and answer

    return wait_until(attempt, "the pipeline to be quiet")


def test_a_reading_reaches_the_alerts_that_used_it(synthetic):
    ward, client = synthetic
    reading = next(a for a, value in ward.of("vitals", "bed-2").items() if value["ts"] == 49)
    expected = {a: v for a, v in ward.of("alerts", "bed-2").items() if 49 <= v["ts"] <= 79}
    assert len(expected) > 1
    assert {(alert["systolic"], alert["level"]) for alert in expected.values()} == {(87, 2)}
    assert ward.among(settled_impact(client, reading)["derived"], "alerts") == list(expected)


def test_a_sample_reaches_the_beats_whose_windows_hold_it(synthetic):
    ward, client = synthetic
    address, packet = list(ward.of("ecg", "bed-1").items())[30]
    for index in (0, len(packet["microvolts"]) - 1):
        ts = packet["ts"] + index / packet["hz"]
        beats = ward.of("beats", "bed-1").items()
        expected = [at for at, beat in beats if -0.500001 < beat["ts"] - ts < 2.000001]
        answer = settled_impact(client, address._replace(element=index))
        assert ward.among(answer["derived"], "beats") == expected != []


def test_a_query_in_avro_is_answered_in_avro(synthetic):
    ward, client = synthetic
    address = str(next(iter(ward.of("alerts", "bed-3"))))
    expected = client.why(address, values=True, timeout=60)
    queries, answers = ward.rig.named("queries"), ward.rig.named("answers")
    write = ward.confluent.writer(queries, QUERY_SCHEMA)
    query = {"id": "avro", "kind": "why", "record": address, "values": True}
    ward.rig.kafka.produce(queries, [b"\0\0\x10\0\0", write(query)])
    (record,) = wait_until(lambda: [r for r in ward.rig.kafka.read(answers) if r.key == b"avro"])
    assert as_json_answer(ward.confluent.read(record)) | {"error": None} == expected | {
        "id": "avro"
    }
