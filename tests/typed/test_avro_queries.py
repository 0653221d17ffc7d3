import json

import pytest

from provenance_plugin.formats.answer import merge, new_answer, split
from provenance_plugin.formats.query import QueryError
from provenance_plugin.service.avro import AvroWire
from provenance_plugin.typed.schema import Schema
from tests.support.cluster import Received
from tests.support.data import CHECKOUT
from tests.support.registry import QUERY_SCHEMA, as_json_answer
from tests.typed.schemas import record

FORMATS = CHECKOUT / "tests" / "formats"


@pytest.fixture
def wire(registry, name):
    return AvroWire(f"{name}-value", registry)


async def test_a_query_means_what_it_does_in_json(wire, confluent, name):
    fields = {"id": "q", "kind": "why", "table": "t", "depth": 2, "more": '{"key": [7]}'}
    data = confluent.writer(f"{name}-q", QUERY_SCHEMA)(fields)
    assert wire.accepts(data, {})
    query = await wire.read(data, {})
    assert (query.id, query.table, query.depth, query.key) == ("q", "t", 2, [7])


@pytest.mark.parametrize(
    ("schema", "fields"),
    [
        (QUERY_SCHEMA, {"wrote": "17", "target": "rows"}),
        (
            json.loads((FORMATS / "query-1.avsc").read_text()),
            {"more": '{"wrote": 17, "target": "rows"}'},
        ),
    ],
    ids=["present", "first"],
)
async def test_wrote_can_be_asked_with_either_schema(wire, confluent, name, schema, fields):
    data = confluent.writer(f"{name}-q", schema)({"id": "q", "kind": "why", **fields})
    query = await wire.read(data, {})
    assert (query.wrote, query.target) == ("17", "rows")


async def test_a_selection_travels_in_more(wire, confluent, name):
    more = json.dumps({"select": {"topic": "txns", "key": 7}})
    data = confluent.writer(f"{name}-q", QUERY_SCHEMA)({"id": "q", "kind": "erasure", "more": more})
    query = await wire.read(data, {})
    assert (query.kind, query.select.topic, query.select.key) == ("erasure", "txns", 7)


@pytest.mark.parametrize(
    ("extra", "words"),
    [
        ({"more": "[1]"}, "JSON object"),
        ({"more": "[" * 50_000}, "JSON object"),
        ({"recrod": "a:0:1"}, "Did you mean 'record'"),
        ({"record": "a" * 70_000}, "the limit is 65,536"),
    ],
    ids=range(4),
)
async def test_a_wrong_query_keeps_its_id(wire, confluent, name, extra, words):
    fields = {"id": "q", "kind": "why"} | extra
    write = confluent.writer(f"{name}-q", record("Mine", **dict.fromkeys(fields, "string")))
    with pytest.raises(QueryError, match=words) as refusal:
        await wire.read(write(fields), {})
    assert refusal.value.query_id == "q"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-be", "utf-32-be"])
def test_json_is_not_taken_for_avro(wire, encoding):
    assert not wire.accepts('{"id": "q"}'.encode(encoding), {"__value_schema_id": bytes(5)})


async def test_an_answer_in_parts_loses_nothing(wire, confluent, name):
    ranges = [[n, n] for n in range(2**40, 2**40 + 60_000, 2)]
    answer = new_answer(
        "q",
        "partial",
        derived=[{"topic": "t", "partition": 1, "ranges": ranges, "later": 1}],
        gaps=[{"kind": "shed", "message": "é", "run": "r"}],
        changelogs=[{"topic": "t-changelog", "partition": 1, "ranges": ranges}],
        step={"agent": "a", "read": [{"table": "t", "key": 1, "value": 2.5}]},
        pending=[{"topic": "t"}],
        external=[{"system": "redis", "operation": "write", "target": None, "withheld": True}],
    )
    payloads = await wire.write(split(answer))
    assert len(payloads) > 1
    parts = [confluent.read(Received(name, 0, 0, 0, None, data, ())) for data in payloads]
    assert merge([as_json_answer(part) for part in parts]) | {"error": None} == answer


async def test_a_registry_that_takes_no_schema_still_gives_an_error(proxy, name):
    proxy.authorization = "secret"
    (payload,) = await AvroWire(name, proxy.url).write([new_answer("q", "complete")])
    assert json.loads(payload)["error"].startswith("Cannot answer in Avro. The schema registry")


@pytest.mark.parametrize("kind", ["query", "answer"])
def test_the_first_schemas_and_the_present_ones_read_each_other(kind):
    first = Schema.load(FORMATS / f"{kind}-1.avsc")
    present = Schema.load(CHECKOUT / "schemas" / f"{kind}.avsc")
    assert first.cannot_read(present) is None
    assert present.cannot_read(first) is None
