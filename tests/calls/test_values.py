"""`why --wrote` and replay, with real servers that are gone by the time of the first question."""

import sqlite3
import zlib
from contextlib import closing
from types import SimpleNamespace

import pytest
import redis

from provenance_plugin import Client
from provenance_plugin.formats import journal
from tests.replay.support import PATIENT, client, kinds
from tests.support.http_server import HttpServer
from tests.support.redis_server import RedisServer

APP = "tests.calls.apps.ledger"
VALUES = {"FAUST_PROVENANCE_CALLS": "values"}
INPUTS = {
    "book": [
        {"id": "A-17", "amount": 17},
        {"id": "A-170", "amount": 12.5},
        {"id": "A-17", "amount": 3},
    ],
    "file": [
        {"key": "doc:a", "body": {"lines": [{"sku": "17"}]}},
        {"key": "doc:b", "body": {"lines": [{"sku": "B-2"}]}},
    ],
    "count": ["a", "a"],
    "gather": [["x", "y", "z"], ["x", "y"]],
    "batch": ["p", "p", "q"],
    "rate": [{"currency": "par", "amount": 5}, {"currency": "eur", "amount": 5}],
    "large": ["blob"],
    "stamp": ["rate:eur"],
    "tally": [100, 200, 400],
    "audit": [2],
}


@pytest.fixture(scope="module")
def ledger(module_rig):
    rig, db = module_rig, module_rig.folder / "ledger.db"
    with closing(sqlite3.connect(db)) as connection, connection:
        connection.execute("CREATE TABLE staff (name, grade)")
        connection.executemany(
            "INSERT INTO staff VALUES (?, ?)", zip("abcd", range(1, 5), strict=True)
        )
    rig.topics(*INPUTS, *(f"{name}-out" for name in INPUTS))
    with RedisServer(rig.folder) as cache, HttpServer() as service:
        with redis.Redis.from_url(cache.url) as own:
            own.mset({"rate:par": 1.0, "rate:eur": 1.25, "blob": "x" * 300_000})
        rig.env |= {"LEDGER_DB": str(db), "LEDGER_REDIS": cache.url, "LEDGER_SERVICE": service.url}
        serve = rig.serve("-A", APP, env=PATIENT, wait=False)
        ins = {name: rig.kafka.produce(rig.named(name), given) for name, given in INPUTS.items()}
        worker = rig.worker(APP, env=VALUES)
        outs = {
            name: rig.kafka.read(rig.named(f"{name}-out"), 1 if name == "batch" else len(given))
            for name, given in INPUTS.items()
        }
        worker.stop()
    serve.wait_ready()
    db.unlink()
    with client(rig) as asker:
        yield SimpleNamespace(rig=rig, serve=serve, ins=ins, outs=outs, ask=asker, db=db)


def sources(answer):
    return {
        f"{entry['topic']}:{entry['partition']}:{offset}"
        for entry in answer["sources"]
        for first, last in entry["ranges"]
        for offset in range(first, last + 1)
    }


@pytest.mark.parametrize(
    ("question", "causes"),
    [
        ({"wrote": "A-170"}, [("book", 1)]),
        ({"wrote": 17}, [("book", 0), ("file", 0)]),
        ({"wrote": "17"}, [("book", 0), ("file", 0)]),
        ({"wrote": 17, "target": "entries"}, [("book", 0)]),
        ({"wrote": "12.50"}, [("book", 1)]),
        ({"wrote": "doc:b"}, [("file", 1)]),
        ({"wrote": "B-2"}, [("file", 1)]),
        ({"wrote": 300}, [("tally", 0), ("tally", 1)]),
    ],
    ids=str,
)
def test_wrote_finds_the_causes(ledger, question, causes):
    answer = ledger.ask.why(**question)
    assert (answer["status"], answer["gaps"]) == ("complete", [])
    assert sources(answer) == {str(ledger.ins[name][at]) for name, at in causes}
    assert answer["roots"]
    assert set(answer["roots"]) <= {n["id"] for n in answer["nodes"] if n["kind"] == "external"}


@pytest.mark.parametrize(
    "question",
    [
        {"wrote": "A-1"},
        {"wrote": "entries"},
        {"wrote": "rate:eur"},
        {"wrote": "B-2", "target": "entries"},
    ],
    ids=str,
)
def test_wrote_finds_no_part_of_a_value_no_table_and_no_read(ledger, question):
    assert ledger.ask.why(wrote="B-2")["status"] == "complete"
    assert ledger.ask.why(**question, timeout=0)["status"] == "not_found"


def test_the_command(ledger):
    result = ledger.rig.cli("why", "--wrote", "A-170", "--target", "entries")
    assert result.status == 0 and ledger.rig.named("book") in result.out
    assert "Give wrote too" in ledger.rig.cli("why", "a:0:1", "--target", "entries").err
    assert "of one thing" in ledger.rig.cli("why", "a:0:1", "--wrote", "x").err


@pytest.mark.parametrize(
    "name", ["book", "file", "count", "gather", "batch", "rate", "tally", "audit"]
)
def test_verify_gives_each_step_its_replies(ledger, name):
    for record in ledger.outs[name]:
        answer = ledger.ask.verify(record.address)
        assert answer["verified"], answer


def test_those_replies_mattered(ledger):
    values = {name: [record.json for record in records] for name, records in ledger.outs.items()}
    assert values["book"][0]["reference"].startswith("@")
    assert values["book"][2] == {"duplicate": "A-17"}
    assert values["count"] == [[1, 2], [3, 4]]
    assert values["batch"][0][0] != values["batch"][0][1]
    assert values["rate"] == [5, 6.25]
    assert values["audit"] == [[["b"], ["c"], ["d"]]]


def test_a_reply_that_was_too_large_is_a_named_gap(ledger):
    answer = ledger.ask.verify(ledger.outs["large"][0].address)
    assert (answer["verified"], answer["identical"], kinds(answer)) == (False, None, {"unrecorded"})
    assert "call to redis for 'blob': its reply was over 256 KB" in answer["message"]


def test_the_apps_own_clock_is_still_seen(ledger):
    assert ledger.ask.verify(ledger.outs["stamp"][0].address)["reason"] == "clock"


def test_whatif_keeps_the_replies_of_requests_that_are_the_same(ledger):
    answer = ledger.ask.whatif(ledger.ins["rate"][1], value={"currency": "eur", "amount": 8})
    assert answer["status"] == "complete"
    assert [change["after"]["value"] for change in answer["changes"]] == [10]


def test_whatif_names_a_changed_read_though_the_app_catches_the_error(ledger):
    answer = ledger.ask.whatif(ledger.ins["rate"][1], value={"currency": "yen", "amount": 5})
    assert (kinds(answer), answer["changes"]) == ({"unrecorded"}, [])
    assert "call to redis for 'rate:yen': with the change" in answer["gaps"][0]["message"]


def test_whatif_goes_past_a_changed_write_that_nothing_reads(ledger):
    answer = ledger.ask.whatif(ledger.ins["file"][0], value={"key": "doc:c", "body": 1})
    assert answer["status"] == "complete"
    assert [change["after"]["value"] for change in answer["changes"]] == ["doc:c"]
    assert "writes to redis differs" in answer["warnings"][0]


@pytest.mark.parametrize("change", [{"value": 101}, {"drop": True}], ids=str)
def test_whatif_does_not_trust_a_read_of_what_it_changed(ledger, change):
    answer = ledger.ask.whatif(ledger.ins["tally"][0], **change)
    assert kinds(answer) == {"unrecorded"}
    assert "what a changed write may have altered" in answer["gaps"][0]["message"]
    last = ledger.ask.whatif(ledger.ins["tally"][2], **change)
    assert (last["status"], len(last["changes"])) == ("complete", 1)


def test_no_topic_or_answer_has_a_query_string_and_only_the_journal_has_the_key(ledger):
    rig = ledger.rig
    batches = b"".join(zlib.decompress(r.value[4:]) for r in rig.kafka.read(rig.named("calls"), 1))
    headers = [journal.decode(r.value)[0] for r in rig.kafka.read(rig.named("journal"), 1)]
    (key,) = {header.topology["call_key"] for header in headers if header.topology}
    assert b"A-170" in batches and b"planted" not in batches
    assert b"UNIQUE constraint" not in batches and b"IntegrityError" in batches
    assert len(key) == 32 and key.encode() not in batches
    assert key not in repr(ledger.ask.ask({"kind": "topology", "history": True}))


def test_a_new_service_builds_its_table_again_and_withholds(ledger):
    rig = ledger.rig
    assert not ledger.db.exists(), "A replay opened the database"
    ledger.serve.stop()
    shown = ",".join(map(rig.named, ("file", "*-out")))
    rig.serve("-A", APP, "--values", shown, env=PATIENT | {"LEDGER_HINTS": "1"})
    assert sources(ledger.ask.why(wrote=17)) == {str(ledger.ins["file"][0])}
    with Client(rig.broker, prefix=rig.name, timeout=0) as hasty:
        answers = [hasty.why(wrote=value) for value in ("A-170", "A-171")]
    written, never = ({**answer, "id": "", "as_of": 0} for answer in answers)
    assert written == never and kinds(written) == {"withheld"}
    answer = ledger.ask.verify(ledger.outs["large"][0].address)
    assert kinds(answer) == {"unrecorded"} and "blob" not in repr(answer)
    # This service's copy of the app has gained a `prov.constant`, which changes no code.
    assert ledger.ask.verify(ledger.outs["rate"][1].address)["verified"]


def test_a_worker_that_records_only_names_is_a_gap(ledger):
    """`par` gives what the app falls back on, so the bytes would be the same."""
    rig = ledger.rig
    with RedisServer(rig.folder) as cache:
        env = {"LEDGER_DB": ":memory:", "LEDGER_REDIS": cache.url}
        rig.kafka.produce(rig.named("rate"), INPUTS["rate"][:1])
        rig.kafka.produce(rig.named("file"), INPUTS["file"][1:])
        worker = rig.worker(APP, env=env)
        rated, filed = (rig.kafka.read(rig.named(f"{n}-out"), 3)[-1] for n in ("rate", "file"))
        worker.stop()
    for record in (rated, filed):
        answer = ledger.ask.verify(record.address)
        assert (answer["verified"], answer["reason"]) == (False, "unrecorded")
        assert "call to redis" in answer["message"] and "CALLS=values" in answer["message"]
    answer = ledger.ask.why(wrote="B-2")
    assert sources(answer) == {str(ledger.ins["file"][1])}
    assert kinds(answer) == {"unrecorded", "withheld"}
    assert "unrecorded" not in kinds(ledger.ask.why(wrote="B-2", target="doc:a", timeout=0))
