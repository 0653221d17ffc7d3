"""What a real worker's records and cells show, and that each key shown can be asked for."""

import csv
import io
import json
import re
import uuid
from decimal import Decimal
from types import SimpleNamespace

import pytest
from faust.windows import HoppingWindow

from provenance_plugin import Client
from tests.support.cluster import Message
from tests.support.memory import addresses
from tests.support.registry import QUERY_SCHEMA, Confluent, Proxy, shared_registry
from tests.support.waiting import wait_until
from tests.typed.schemas import record

ANN = {"name": "ann", "n": 1001, "uuid": str(uuid.UUID(int=1))}
BOB = {"name": "bob", "n": 1002, "uuid": str(uuid.UUID(int=2))}
TIME = 1_700_000_007
AMOUNT = "1234567890.123456789012"
PAYMENT = f'{{"amount":{AMOUNT},"fee":1.10}}'
VITALS = {"spo2": 98, "pulse": 61}


@pytest.fixture(scope="module")
def site(module_rig):
    rig, confluent = module_rig, Confluent(shared_registry())
    names = ("visits", "payments", "receipts", "ledger", "vitals", "seen")
    site = SimpleNamespace(**dict(zip(names, rig.topics(*names), strict=True)))
    site.keys = {
        b"ann": "ann",
        f'"{ANN["uuid"]}"'.encode(): ANN["uuid"],
        b"null": None,
        "no\xa0break".encode(): "no\xa0break",
        b'{ "b": 1.10, "a": "x" }': {"b": 1.1, "a": "x"},
        b"\xff\xfe\xfd": {"base64": "//79"},
        (1001).to_bytes(8): {"int64": 1001},
        (-5).to_bytes(4, signed=True): {"int32": -5},
        confluent.writer(f"{rig.name}-s", {"type": "string"})("eve"): "eve",
        confluent.writer(f"{rig.name}-8", {"type": "string"})("al"): "al",  # eight bytes
        confluent.writer(f"{rig.name}-r", record("K", id="int"))({"id": 7}): {"id": 7},
    }
    # The registry has no contexts, so the proxy gives one id another schema within one.
    ordinary = confluent.register(f"{rig.name}-a", record("V", pulse="int", spo2="int"))
    framed = confluent.writer(f"{rig.name}-b", record("V", spo2="int", pulse="int"))(VITALS)
    with Proxy(shared_registry()) as proxy:
        real = f"ids/{int.from_bytes(framed[1:5])}?subject="
        proxy.aliases[f"ids/{ordinary}?subject=%3A.prod%3A"] = real
        rig.env["FAUST_PROVENANCE_REGISTRY"] = proxy.url
        service = rig.serve(wait=False)
        rig.worker("tests.keys.app")
        rig.kafka.produce(site.payments, [Message(PAYMENT.encode(), key) for key in site.keys])
        for number, (topic, values) in enumerate(
            [
                (site.ledger, [PAYMENT.encode()]),
                (site.vitals, [b"\0" + ordinary.to_bytes(4) + framed[5:]]),
                (site.visits, [Message(each, timestamp_ms=TIME * 1000) for each in (ANN, BOB)]),
            ]
        ):
            rig.kafka.produce(topic, values)
            rig.kafka.read(site.seen, number + len(values))
        rig.kafka.read(site.receipts, len(site.keys))
        service.wait_ready()
        with Client(rig.broker, prefix=rig.name, timeout=60) as client:
            client.why(f"{site.seen}:0:3")  # which waits for the journal
            site.rig, site.client, site.confluent = rig, client, confluent
            yield site


def visits_behind(site, table, key, **more):
    answer = site.client.why(table=table, key=key, timeout=0, **more)
    assert answer["status"] == "complete", (table, key, answer["error"], answer["gaps"])
    return [offset for _, _, offset in addresses(answer)]


@pytest.mark.parametrize("store", ["memory", "rocksdb"])
def test_a_cell_is_found_by_the_key_that_a_person_would_give(site, store):
    for kind, key in [
        ("uuid", ANN["uuid"]),
        ("uuid", uuid.UUID(ANN["uuid"])),
        ("bytes", "ann"),
        ("binary", b"\xffann"),
        ("record", {"number": 1001, "bank": "ann"}),
        ("text", 1001),
        ("int", "1001"),
        ("long", "x" * 100 + "ann"),
        ("tuple", ["ann", ANN["uuid"]]),
        ("date", "2026-03-01"),
    ]:
        assert visits_behind(site, f"{kind}-{store}", key) == [0]
    for start, end in HoppingWindow(60, 25).ranges(TIME):
        for time in (start, end):
            assert visits_behind(site, f"hopping-{store}", BOB["uuid"], time=time) == [1]


def test_every_cell_that_an_answer_shows_can_be_asked_for(site):
    impact = site.client.impact(f"{site.visits}:0:0")
    assert len({cell["table"] for cell in impact["cells"]}) == 20
    for cell in impact["cells"]:
        when = {"time": cell["window"][0]} if "hopping" in cell["table"] else {}
        assert visits_behind(site, cell["table"], cell["key"], **when) == [0]
    shown = [(node["table"], key) for node in impact["nodes"] for key in node.get("keys", ())]
    assert len(shown) == len(impact["cells"])
    for table, text in shown:
        assert visits_behind(site, table, text) == [0]


def test_the_commands_take_the_keys_that_they_print(site):
    printed = site.rig.cli("find", site.payments, "--limit", 20).out.splitlines()
    keys = [line.split("  ")[2] for line in printed]
    assert len(keys) == len(site.keys)
    for offset in (1, 3, 6, 10):
        found = site.rig.cli("find", site.payments, "--key", keys[offset]).out.splitlines()
        assert [line.split() for line in found] == [printed[offset].split()]
    cell = site.rig.cli("why", "--table", "text-memory", "--key", 1001).out
    assert f"{site.visits}:0:0" in cell
    assert 'taken to mean "1001"' in cell


def test_every_key_that_find_shows_finds_its_record(site):
    records = site.client.find(site.payments, limit=20)["records"]
    assert [each["key"] for each in records] == list(site.keys.values())
    for each, raw in zip(records, site.keys, strict=True):
        for key in ("null" if each["key"] is None else each["key"], raw):
            answer = site.client.find(site.payments, key=key)
            assert (answer["status"], answer["records"]) == ("complete", [each])
    assert site.client.find(site.payments, key=1001)["records"] == [records[6]]
    assert 'The nearest: "eve"' in site.client.find(site.payments, key="evie")["error"]


def test_numbers_keep_their_digits(site):
    receipt = f"{site.receipts}:0:0"
    (payment,) = site.client.find(site.payments, key="ann")["records"]
    assert Decimal(str(payment["value"]["amount"])) == Decimal(AMOUNT)
    for flags in ([], ["--json", "--values"], ["--format", "prov-json"], ["--format", "dot"]):
        assert re.search(rf"{AMOUNT},.{{4,9}}: ?1\.10", site.rig.cli("why", receipt, *flags).out)
    (row,) = csv.DictReader(io.StringIO(site.rig.cli("why", receipt, "--format", "csv").out))
    assert row["value"] == PAYMENT
    narrowed = site.client.why(f"{site.seen}:0:0", values=True)["nodes"]
    (value,) = (n["records"][0]["value"] for n in narrowed if n.get("topic") == site.ledger)
    assert str(value) == f"{{'amount': {AMOUNT}}}"


def test_an_answer_in_avro_keeps_them_too(site):
    queries, answers = site.rig.named("queries"), site.rig.named("answers")
    more = json.dumps({"topic": site.payments, "key": "ann"})
    query = site.confluent.writer(queries, QUERY_SCHEMA)({"id": "a", "kind": "find", "more": more})
    site.rig.kafka.produce(queries, [query])
    (answer,) = wait_until(lambda: [r for r in site.rig.kafka.read(answers) if r.key == b"a"])
    assert PAYMENT in site.confluent.read(answer)["more"]


def test_the_worker_and_the_service_read_a_schema_in_its_context(site):
    assert site.rig.kafka.read(site.seen)[1].json == VITALS
    assert site.client.find(site.vitals)["records"][0]["value"] == VITALS
    nodes = site.client.why(f"{site.seen}:0:1", values=True)["nodes"]
    assert [n["records"][0]["value"] for n in nodes if n.get("topic") == site.vitals] == [VITALS]
