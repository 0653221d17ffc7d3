"""Framed keys and values, as answers show them and as typed topics read them."""

import base64
import json
import uuid

import faust
import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, header_schema_id_serializer
from confluent_kafka.schema_registry.common.serde import SchemaId
from confluent_kafka.serialization import (
    IntegerSerializer,
    MessageField,
    SerializationContext,
)

from provenance_plugin.formats.answer import to_bytes
from provenance_plugin.formats.records import Record
from provenance_plugin.service.key_filter import KeyFilter
from provenance_plugin.typed import typed_topic
from provenance_plugin.typed.decoder import Decoder
from provenance_plugin.typed.errors import BadRecordError
from provenance_plugin.typed.framing import frames
from provenance_plugin.typed.registry import Registry
from provenance_plugin.typed.showing import shown_key, shown_value
from tests.support.cluster import Received
from tests.typed.schemas import record

PROTO = 'syntax = "proto3"; message Pay { string who = 1; }'
JSON_SCHEMA = '{"$schema": "http://json-schema.org/draft-07/schema#"}'
PAYMENT, PROTO_BODY = b'{"amount":1234567890.123456789012}', b"\n\x03ann"


@pytest.fixture(autouse=True)
def no_registry_is_set(monkeypatch):
    monkeypatch.delenv("FAUST_PROVENANCE_REGISTRY", raising=False)


def sent(value=None, key=None, headers=(), topic="t"):
    return Record(topic, 0, 0, 0, key, value, tuple(headers))


def in_header(schema_id, field):
    context = SerializationContext("t", field, [])
    header_schema_id_serializer(b"", context, schema_id)
    return context.headers


def contract_of(broker, **terms):
    app = faust.App("unstarted", broker=f"kafka://{broker}")
    return app, typed_topic(app, "t", **terms)


@pytest.fixture
def framings(confluent, proxy, name):
    """By format: the prefix, and the headers of a value and of a key, from Confluent's code."""
    found = {}
    for kind, text in [("AVRO", '"string"'), ("JSON", JSON_SCHEMA), ("PROTOBUF", PROTO)]:
        number = confluent.client.register_schema(f"{name}-{kind}", Schema(text, kind))
        guid, place = uuid.uuid4(), [0] if kind == "PROTOBUF" else None
        proxy.aliases[f"guids/{guid}"] = f"ids/{number}"  # this registry is older than GUIDs
        named = SchemaId(kind, number, str(guid), place)
        fields = MessageField.VALUE, MessageField.KEY
        found[kind] = named.id_to_bytes(), *(in_header(named, field) for field in fields)
    return found


def test_every_framing_is_decoded_or_named(framings, proxy):
    decoder = Decoder(proxy.url)

    def shown(kind, body):
        prefix, of_value, of_key = framings[kind]
        return [
            shown_value(decoder, sent(prefix + body)),
            shown_value(decoder, sent(body, headers=of_value)),
            shown_key(decoder, sent(key=prefix + body)),
            shown_key(decoder, sent(key=body, headers=of_key)),
        ]

    assert shown("AVRO", b"\6ann") == ["ann"] * 4
    assert shown("JSON", b'"ann"') == ["ann"] * 4
    assert [to_bytes(each) for each in shown("JSON", PAYMENT)] == [PAYMENT] * 4
    for each in shown("PROTOBUF", PROTO_BODY):
        assert each["format"] == "Protobuf"
        assert base64.b64decode(each["base64"]).endswith(PROTO_BODY)
    for _, of_value, of_key in framings.values():  # as an app copies them onto what it derives
        assert shown_value(decoder, sent(b'{"n": 3}', headers=of_value)) == {"n": 3}
        assert shown_key(decoder, sent(key=b"bob", headers=of_key)) == "bob"
    large = framings["JSON"][0] + json.dumps({"text": "x" * 20_000}).encode()
    assert shown_value(decoder, sent(large))["start"].startswith('{"text":"xxx')


def test_without_a_registry_json_is_read_and_the_rest_is_named(framings):
    prefix = framings["JSON"][0]
    assert to_bytes(shown_value(Decoder(), sent(prefix + PAYMENT))) == PAYMENT
    assert Decoder().row(sent(prefix + b'{"n": 3}')).value == {"n": 3}
    for depth in (200, 600):
        deep = shown_value(Decoder(), sent(prefix + b"[" * depth + b"1.10" + b"]" * depth))
        assert b"nested too deeply" in to_bytes(deep)
    shown = shown_value(Decoder(), sent(prefix + b"2"))
    assert shown["schema_id"] == int.from_bytes(prefix)
    assert "FAUST_PROVENANCE_REGISTRY" in shown["unreadable"]


def test_a_typed_json_topic_reads_json_schema_and_names_the_rest(framings, broker):
    contract = contract_of(broker, fields=["n"])[1].contract_for("t")
    assert contract.read_json(framings["JSON"][0] + b'{"n": 3, "m": 4}') == {"n": 3}
    assert contract.read_json('{"n": 3}'.encode("utf-16-be")) == {"n": 3}
    for data in (framings["PROTOBUF"][0] + PROTO_BODY, framings["AVRO"][0] + b"\6ann"):
        with pytest.raises(BadRecordError, match=r"framed for schema \d+ .* Avro or Protobuf"):
            contract.read_json(data)


@pytest.mark.parametrize("number", [7, -7, 1001, 2**40, 1_700_000_000_000, 2**62])
def test_a_key_that_is_a_long_is_not_taken_for_a_framed_one(registry, number):
    for decoder in (Decoder(), Decoder(registry)):
        assert shown_key(decoder, sent(key=number.to_bytes(8, signed=True))) == {"int64": number}
    assert shown_key(Decoder(), sent(key=IntegerSerializer()(1001))) == {"int32": 1001}
    assert shown_key(Decoder(), sent(key=b"eight ch")) == "eight ch"


def test_a_search_says_when_keys_could_not_be_compared(framings, proxy):
    records = [sent(key=framings["AVRO"][0] + b"\6ann")]
    found = KeyFilter("ann", Decoder(proxy.url), float("inf"))
    assert (found.keep(records), found.doubt) == (records, None)
    proxy.authorization = "secret"
    lost = KeyFilter("ann", Decoder(proxy.url), float("inf"))
    assert lost.keep(records) == []
    assert "refused access" in lost.doubt


def test_a_key_is_found_in_another_spelling_among_many():
    records = [sent(key=json.dumps({"id": n, "at": "é"}).encode()) for n in range(3000)]
    keys = KeyFilter({"at": "é", "id": 2999}, Decoder(), float("inf"))
    assert keys.keep(records) == records[-1:]


async def test_an_id_is_looked_up_in_its_subjects_context(proxy, confluent, name):
    """This registry has no contexts, so the proxy gives one id another schema within one."""
    ordinary = confluent.register(f"{name}-a", record("V", pulse="int", spo2="int"))
    write = confluent.writer(f"{name}-b", record("V", spo2="int", pulse="int"))
    framed = write(value := {"spo2": 98, "pulse": 61})
    real = f"ids/{int.from_bytes(framed[1:5])}?subject="
    proxy.aliases[f"ids/{ordinary}?subject=%3A.prod%3A"] = real
    data, swapped = b"\0" + ordinary.to_bytes(4) + framed[5:], {"pulse": 98, "spo2": 61}

    client = Registry(proxy.url)
    assert await client.decode(frames(data), None, "vitals-value") == swapped
    assert await client.decode(frames(data), None, ":.prod:vitals-value") == value


async def test_a_reference_is_followed_within_the_context(proxy, confluent, name):
    confluent.register(f"{name}-bp", record("Bp", high="int", low="int"))
    confluent.register(f"{name}-bp-in-prod", record("Bp", low="int", high="int"))
    proxy.aliases[f"%3A.prod%3A{name}-bp/"] = f"{name}-bp-in-prod/"
    to_bp = [SchemaReference("Bp", f"{name}-bp", 1)]
    number = confluent.register(name, record("V", bp="Bp"), to_bp)
    schema = await Registry(proxy.url).schema(number, f":.prod:{name}")
    assert schema.decode(b"\2\4") == {"bp": {"low": 1, "high": 2}}


@pytest.mark.parametrize("definition", ["bytes", {"type": "bytes"}])
async def test_a_schema_of_bytes_is_framed_as_confluent_does(
    registry, confluent, name, definition, broker
):
    app, topic = contract_of(broker, writes=definition)
    contract, client = topic.contract_for("t"), Registry(registry)
    contract.writer_id = await client.register(name, contract.writer)
    for value in (b"", b"\6abc", b"\0\0\0\0\1x", bytes(range(256))):
        theirs = confluent.writer(f"{name}-theirs", {"type": "bytes"})(value)
        assert await client.decode(frames(theirs), contract.reader) == value
        ours, _ = topic.schema.dumps_value(app, value, headers=None)
        assert ours[5:] == theirs[5:]
        assert not value or confluent.read(Received(name, 0, 0, 0, None, ours, ())) == value
