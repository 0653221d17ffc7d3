"""The query topic, the client and the commands, with good input and bad."""

import asyncio
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor, wait
from types import SimpleNamespace

import pytest

from provenance_plugin import AsyncClient, Client, ProvenanceError
from provenance_plugin.local.process import free_port
from tests.capture.masks import Sources, addresses
from tests.support.cluster import Message
from tests.support.rig import run_cli
from tests.support.waiting import wait_until

MAX_QUERIES = 8


@pytest.fixture(scope="module")
def app(module_rig):
    rig = module_rig
    source, out = rig.topics("in", "out")
    sources = Sources(rig)
    sources.send(source, 20, "ab")
    agent = rig.serve(env={"FAUST_PROVENANCE_MAX_QUERIES": str(MAX_QUERIES)}, wait=False)
    rig.worker("tests.capture.apps.counter")
    agent.wait_ready()
    outputs = rig.kafka.read(out, 20)
    with Client(rig.broker, prefix=rig.name) as client:
        client.why(outputs[-1].address)
        yield SimpleNamespace(
            rig=rig, client=client, sources=sources, outputs=outputs, source=source, out=out
        )


def answers_to(rig, ids):
    def all_there():
        found = {r.key.decode(): r.json for r in rig.kafka.read(rig.named("answers"))}
        return set(ids) <= found.keys() and found

    return wait_until(all_there)


def test_kcat_is_client_enough(app):
    query = json.dumps({"id": "q1", "kind": "why", "record": f"{app.out}:0:4"})
    kcat = ["kcat", "-b", app.rig.broker, "-P", "-t", app.rig.named("queries")]
    subprocess.run(kcat, input=query, text=True, check=True, timeout=60)
    answer = answers_to(app.rig, ["q1"])["q1"]
    expected = {
        "id": "q1",
        "part": 0,
        "last": True,
        "status": "complete",
        "exact": True,
        "gaps": [],
        "error": None,
    }
    assert {name: answer[name] for name in expected} == expected
    assert answer["sources"] == [
        {"topic": app.source, "partition": 0, "ranges": [[0, 0], [2, 2], [4, 4]]}
    ]
    assert {edge["basis"] for edge in answer["edges"]} == {"observed"}


def test_bad_queries_are_answered_and_create_nothing(app):
    rig, record = app.rig, f"{app.out}:0:0"
    cases = {
        "kind": ({"kind": "wye"}, "not a kind of query"),
        "no-kind": ({}, "not a kind of query"),
        "type": ({"kind": "why", "record": 7}, "must be a string"),
        "null": ({"kind": "why", "record": None}, "needs a record"),
        "field": ({"kind": "why", "record": record, "valeus": True}, "Did you mean 'values'"),
        "address": ({"kind": "impact", "record": "a:b"}, "not an address"),
        "huge-offset": ({"kind": "why", "record": "a:0:" + "9" * 19}, "larger than Kafka allows"),
        "topic": ({"kind": "why", "record": f"{rig.named('none')}:0:0"}, "No captured app"),
        "outside": ({"kind": "find", "topic": rig.named("journal")}, "No captured app"),
        "table": ({"kind": "why", "table": "mask", "key": "a"}, "Did you mean 'masks'"),
        "large": ({"kind": "why", "key": "x" * 70_000}, "limit is 65,536"),
    }
    raw = [b"\xff\xfe\x00junk", b"", None, b"null", b"[]", b"[" * 60_000, b'{"id": {"a": 1}}']
    raw += [
        b'{"id": "deep", "key": ' + b"[" * 5000 + b"]" * 5000 + b"}",
        b'{"id": "cut", "kind": "w',
    ]
    raw += [b'{"id": 12, "kind": "topology"}', json.dumps({"id": "i" * 9000}).encode()]
    queries = [{"id": name, **fields} for name, (fields, _) in cases.items()]
    rig.kafka.produce(rig.named("queries"), [Message(query, b"\xff") for query in (*raw, *queries)])
    expected = {name: text for name, (_, text) in cases.items()}
    expected |= {
        "deep": "nested deeper",
        "cut": "not JSON",
        "12": "a string",
        "i" * 256: "limit is 256",
    }
    answers = answers_to(rig, expected)
    for name, text in expected.items():
        assert (answers[name]["status"], text in answers[name]["error"]) == ("error", True), (
            answers[name]
        )
    assert rig.kafka.ends(rig.named("none")) == {}
    assert app.client.why(record)["exact"]


async def test_a_query_waits_for_the_journal_and_too_many_are_refused(app):
    async with AsyncClient(app.rig.broker, prefix=app.rig.name, timeout=60) as client:
        future = f"{app.out}:0:20"
        asked = [asyncio.ensure_future(client.why(future)) for _ in range(MAX_QUERIES + 1)]
        (refused,), waiting = await asyncio.wait(asked, return_when=asyncio.FIRST_COMPLETED)
        assert f"limit of {MAX_QUERIES} queries" in refused.result()["error"]
        await asyncio.to_thread(app.sources.send, app.source, 1, "n")
        for answer in await asyncio.gather(*waiting):
            assert addresses(answer) == {app.sources.sent[20]}
        never = await client.why(f"{app.out}:0:9999", timeout=0)
        assert (never["status"], "Its last offset is 20" in never["error"]) == ("not_found", True)


def test_options(app):
    output, truth = app.outputs[6], app.sources.causes(app.outputs[6])
    packed = app.client.why(output.address, packed=True, graph="none")
    assert (addresses(packed), "ranges" in packed["sources"][0], packed["nodes"]) == (
        truth,
        False,
        [],
    )
    full = app.client.why(output.address, graph="full", values=True)
    records = {n["id"]: n["records"][0]["value"] for n in full["nodes"] if n["kind"] == "records"}
    assert records.keys() == {str(address) for address in (*truth, output.address)}
    assert records[f"{app.source}:0:4"]["n"] == 4
    assert sum(node["kind"] == "steps" for node in full["nodes"]) == 4
    assert addresses(app.client.why(app.sources.sent[3])) == {app.sources.sent[3]}
    assert app.client.why(table="masks", key="never", timeout=0)["status"] == "not_found"


def test_find(app):
    def found(**options):
        return [record["offset"] for record in app.client.find(app.out, **options)["records"]]

    assert found(key="a", limit=3) == [14, 16, 18]
    assert found(partition=0, ranges=[[2, 3], [7, 7]]) == [2, 3, 7]
    moment = app.outputs[9].timestamp_ms
    assert found(time=moment / 1000, limit=1) == [
        max(o.offset for o in app.outputs if o.timestamp_ms <= moment)
    ]
    assert app.client.find(app.out, key="nobody")["status"] == "not_found"


def test_the_commands_speak_to_people(app):
    why = app.rig.cli("why", app.outputs[18].address).out.splitlines()
    assert why[0] == "Complete and exact: 10 source records."
    assert why[2] == f"{app.out}:0:18"
    assert "counter.count, 10 steps" in why[4]
    assert 'through table masks: "a"' in why[5]
    assert any("... 6 more" in line for line in why)
    assert app.rig.cli("impact", app.sources.sent[17]).out.startswith(
        "Complete and exact: 2 derived records, as of"
    )
    assert app.rig.cli("why", "--table", "masks", "--key", "b").out.startswith(
        "Complete and exact: 10 source"
    )
    assert app.rig.cli("find", app.out, "--key", "b", "--limit", 1).out.startswith(
        f"{app.out}:0:19  20"
    )
    assert f"writes    {app.out}" in app.rig.cli("topology").out


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        (["why", "alerts-41"], "topic:partition:offset"),
        (["why"], "Give an address"),
        (["impact", "nowhere:0:1"], "No captured app reads or writes 'nowhere'"),
        (["find", "in", "--time", "yesterday"], "ISO 8601"),
        (["why", "a:0:1", "--prefix", "unserved"], "faust-provenance serve"),
        (["why", "a:0:1", "--broker", "no port"], "HOST:PORT"),
    ],
)
def test_a_mistake_gets_a_remedy(app, words, remedy):
    result = app.rig.cli(*words)
    assert (result.status, result.out, remedy in result.err) == (1, "", True), result.err


def test_no_broker_and_no_agent(rig, tmp_path):
    unset = run_cli("why", "a:0:1", env={"FAUST_PROVENANCE_BROKER": ""})
    assert (unset.status, "No broker is set" in unset.err) == (1, True)
    for words in (["why", "a:0:1"], ["serve", "--data-dir", tmp_path]):
        away = run_cli(*words, "--broker", f"127.0.0.1:{free_port()}")
        assert (away.status, "Cannot connect to Kafka" in away.err) == (1, True)
    assert rig.serve().stop() == 0
    stopped = pytest.raises(ProvenanceError, match="The service is not answering")
    with Client(rig.broker, prefix=rig.name) as client, stopped:
        client.topology()


def test_a_client_waits_for_a_service_that_is_out_of_its_group_for_a_while(rig):
    service = rig.serve()
    with Client(rig.broker, prefix=rig.name, timeout=60) as client, ThreadPoolExecutor() as pool:
        before = client.topology()
        assert service.stop() == 0
        asked = pool.submit(client.topology)
        assert not wait([asked], timeout=4).done  # it looks for the service every 3 seconds
        service.start()
        assert asked.result()["apps"] == before["apps"]
