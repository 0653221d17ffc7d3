"""Typed topics in real workers. Confluent's serializers write the inputs and read the outputs."""

import uuid

import pytest

from tests.support.cluster import Message
from tests.support.waiting import wait_until
from tests.typed.schemas import BP, VITALS, WITHOUT_BP, record, vitals
from tests.typed.test_decoder import guid_header

STRICT = "tests.typed.apps.strict"


@pytest.mark.parametrize("capture", [False, True])
def test_each_agent_receives_what_it_declared(rig, proxy, confluent, capture):
    source, seen, bad, copies, soon, grouped, packed = rig.topics(
        "vitals", "seen", "bad", "copies", "soon", "grouped", "packed"
    )
    write = confluent.writer(source, VITALS)
    first, guid = write(vitals(0)), uuid.uuid4()
    proxy.aliases[f"guids/{guid}"] = f"ids/{int.from_bytes(first[1:5])}"
    worker = rig.worker(
        "tests.typed.apps.readers", capture=capture, env={"FAUST_PROVENANCE_REGISTRY": proxy.url}
    )
    evolved = confluent.writer(source, record("test.Vitals", spo2="int", note="string", bp=BP))
    inputs = [
        first,
        Message(write(vitals(1))[5:], headers=guid_header(guid)),
        evolved({"spo2": 92, "note": "new", "bp": vitals(2)["bp"]}),
        Message(b"junk", key=b"k", headers=[("mine", b"1")]),
        confluent.writer(source, WITHOUT_BP)({"pulse": 1, "spo2": 94}),
        b"\0\0\x10\0\0",
        None,
        write(vitals(7)),
        first[:-1],
    ]
    sent = rig.kafka.produce(source, inputs)
    rig.kafka.produce(grouped, [confluent.writer(grouped, VITALS)(vitals(5))])
    wrong = [b"{", {"mv": [1]}, {"ts": None, "mv": [1]}]
    skipped = rig.kafka.produce(packed, [*wrong, {"ts": 4, "mv": [7, 8], "other": 1}])[:-1]

    reports = rig.kafka.read(seen, 4 + 5 + len(inputs) + 1 + 3)

    def received(agent):
        return [report.json for report in reports if report.key == agent.encode()]

    pressures = [{"bp": vitals(n)["bp"]} for n in (0, 1, 2, 7)]
    assert received("pressure") == pressures
    assert received("oxygen") == [{"spo2": 90 + n} for n in (0, 1, 2, 4, 7)]
    assert received("raw") == list(range(len(inputs)))
    assert received("regrouped") == [[{"spo2": 95}, ["spo2"]]]
    assert received("sample") == [[0, {"ts": 4, "mv": 7}], [1, {"ts": 4.5, "mv": 8}], [-1, None]]

    outputs = rig.kafka.read(copies, 4)
    assert [confluent.read(output) for output in outputs] == pressures
    assert [confluent.read(output) for output in rig.kafka.read(soon, 5)] == received("oxygen")
    assert not any("__value_schema_id" in dict(record.headers) for record in reports + outputs)

    letters = rig.kafka.read(bad, 5)
    assert [dict(letter.headers)["provenance-bad-record"].decode() for letter in letters] == [
        str(sent[n]) for n in (3, 4, 5, 6, 8)
    ]
    assert (letters[0].key, letters[0].value, letters[0].headers[0]) == (
        b"k",
        b"junk",
        ("mine", b"1"),
    )
    assert b"needs field 'bp'" in dict(letters[1].headers)["provenance-bad-reason"]
    wait_until(lambda: rig.committed(source) == len(inputs), "the bad records to be committed")
    lines = [line for line in worker.output().splitlines() if "It is skipped" in line]
    for address in [sent[3], sent[5], sent[6], sent[8], *skipped]:
        assert sum(f"{address}." in line for line in lines) == 1


def test_a_reader_that_cannot_be_satisfied_is_refused_at_start_up(rig, registry, confluent):
    source, _ = rig.topics("vitals", "seen")
    confluent.register(f"{source}-value", VITALS)
    confluent.register(f"{source}-value", WITHOUT_BP)
    env = {"FAUST_PROVENANCE_REGISTRY": registry}
    worker = rig.worker(STRICT, capture=False, env=env, wait=False)
    assert worker.child.wait(90) == 1
    assert f"strict.pressure reads topic {source} and needs field 'bp'" in worker.output()
    assert "has only pulse, spo2" in worker.output()
    assert "Traceback" not in worker.output()


def test_an_outage_delays_records_and_a_bad_one_stops_the_worker(rig, proxy, confluent):
    source, seen = rig.topics("vitals", "seen")
    env = {"FAUST_PROVENANCE_REGISTRY": proxy.url, "FAUST_PROVENANCE_REGISTRY_TIMEOUT": "2"}
    worker = rig.worker(STRICT, capture=False, env=env)
    write = confluent.writer(source, VITALS)

    def during_an_outage(value):
        proxy.down = True
        (address,) = rig.kafka.produce(source, [value])
        worker.child.wait_for(f"Record {address} waits for its schema")

    during_an_outage(write(vitals(0)))
    assert worker.stop() == 0
    proxy.down = False
    worker.start()
    evolved = confluent.writer(source, record("test.Vitals", bp=BP, since=("int", 0)))
    during_an_outage(evolved(vitals(1)))
    proxy.down = False
    assert [output.json for output in rig.kafka.read(seen, 2)] == [120, 121]

    worker.should_run = False
    _, bad, _ = rig.kafka.produce(source, [write(vitals(2)), b"junk", write(vitals(3))])
    assert worker.child.wait(90) == 1
    assert f"Cannot read record {bad}" in worker.output()
    assert "Traceback" not in worker.output()
    assert [output.json for output in rig.kafka.read(seen)] == [120, 121, 122]
    assert rig.committed(source) == bad.offset
