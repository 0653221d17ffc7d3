"""Logical types, defaults and unions. Apache's library writes the bodies, and reads ours."""

import io
import json
import uuid
import warnings
from datetime import UTC, date, datetime, time
from decimal import Decimal

import avro.io
import avro.schema
import pytest

from provenance_plugin.typed.errors import BadRecordError
from provenance_plugin.typed.schema import Schema
from tests.typed.schemas import array, record


def logical(name, kind="long", /, **more):
    return {"type": kind, "logicalType": name, **more}


MILLIS, MICROS = logical("timestamp-millis"), logical("timestamp-micros")
MONEY = logical("decimal", "bytes", precision=6, scale=2)
MOMENT, MOMENT_MS = datetime(2020, 1, 2, tzinfo=UTC), 1_577_923_200_000
ID = "12345678-1234-5678-1234-567812345678"


def apache_schema(definition):
    with warnings.catch_warnings(action="ignore"):  # of a logical type that it ignores
        return avro.schema.parse(json.dumps(definition))


def apache_body(definition, value):
    avro.io.DatumWriter(apache_schema(definition)).write(
        value, avro.io.BinaryEncoder(body := io.BytesIO())
    )
    return body.getvalue()


def apache_value(definition, body):
    decoder = avro.io.BinaryDecoder(io.BytesIO(body))
    return avro.io.DatumReader(apache_schema(definition)).read(decoder)


PLACES = {
    "alone": lambda kind, value: (kind, value),
    "field": lambda kind, value: (record("R", at=kind), {"at": value}),
    "optional": lambda kind, value: (record("R", at=["null", kind]), {"at": value}),
    "nested": lambda kind, value: (
        record("R", a=record("In", at=array(kind)), b={"type": "map", "values": "In"}),
        {"a": {"at": [value]}, "b": {"k": {"at": [value]}}},
    ),
    "recursive": lambda kind, value: (
        record("R", next=["null", "R"], at=kind),
        {"next": {"next": None, "at": value}, "at": value},
    ),
}


@pytest.mark.parametrize(
    ("given", "written", "wanted", "read"),
    [
        (MILLIS, MOMENT, "long", MOMENT_MS),
        (MILLIS, MOMENT, "double", float(MOMENT_MS)),
        ("long", MOMENT_MS, MILLIS, MOMENT),
        ("int", 1000, MILLIS, datetime(1970, 1, 1, 0, 0, 1, tzinfo=UTC)),
        (MILLIS, MOMENT, MICROS, MOMENT),
        (MICROS, MOMENT, logical("local-timestamp-millis"), datetime(2020, 1, 2)),
        (logical("time-millis", "int"), time(1, 2), logical("time-micros"), time(1, 2)),
        (logical("date", "int"), date(1970, 1, 3), "long", 2),
        ("int", 2, logical("date", "int"), date(1970, 1, 3)),
        ("string", ID, logical("uuid", "string"), uuid.UUID(ID)),
        (logical("uuid", "string"), ID, "string", ID),
        (MONEY, Decimal("2.58"), "bytes", b"\1\2"),
        ("bytes", b"\1\2", MONEY, Decimal("2.58")),
        (MONEY, Decimal("-2.50"), MONEY | {"precision": 9, "scale": 4}, Decimal("-2.50")),
        ("long", 5, logical("unheard-of"), 5),
    ],
)
def test_the_readers_logical_type_decides(given, written, wanted, read):
    for name, place in PLACES.items():
        (definition, value), (reader, expected) = place(given, written), place(wanted, read)
        writer, reader = Schema.load(definition), Schema.load(reader)
        if not writer.is_bytes:
            assert reader.cannot_read(writer) is None
            assert repr(writer.decode(apache_body(definition, value), reader)) == repr(expected), (
                name
            )


@pytest.mark.parametrize("given", [logical("date", "int"), logical("timestamp-nanos")])
def test_a_number_is_never_read_in_another_unit(given):
    writer, reader = Schema.load(record("R", at=given)), Schema.load(record("R", at=MILLIS))
    words = f"field 'at' as timestamp-millis, but The schema writes {given['logicalType']}"
    assert words in reader.cannot_read(writer)
    with pytest.raises(BadRecordError, match=words):
        writer.decode(b"\2", reader)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (MILLIS, 2**63 - 1),
        (MICROS, -(2**63)),
        (logical("date", "int"), 2**31 - 1),
        (logical("time-millis", "int"), 86_400_000),
        (logical("uuid", "string"), "none"),
    ],
)
def test_a_value_beyond_pythons_type_harms_only_who_asks_for_that_type(kind, value):
    plain = record("a.R", until=kind["type"], n="int")
    writer = Schema.load(record("a.R", until=kind, n="int"))
    body = apache_body(plain, {"until": value, "n": 1})
    assert writer.decode(body) == {"until": value, "n": 1}
    assert writer.decode(body, Schema.load(plain)) == {"until": value, "n": 1}
    assert writer.decode(body, Schema.load(record("a.R", n="int"))) == {"n": 1}
    with pytest.raises(BadRecordError, match=f"Field 'until' of a.R is '?{value}.* plain"):
        writer.decode(body, writer)


FIXED_MONEY = MONEY | {"type": "fixed", "name": "Money", "size": 3}
INNER = record("In", price=(MONEY, "\1"), at=MILLIS)


@pytest.mark.parametrize(
    ("kind", "default", "value"),
    [
        (MONEY, "\u00ff", Decimal("-0.01")),
        (FIXED_MONEY, "\0\1\2", Decimal("2.58")),
        (MILLIS, MOMENT_MS, MOMENT),
        (logical("date", "int"), 2, date(1970, 1, 3)),
        ("bytes", "\u00ff", b"\xff"),
        ("double", 1, 1.0),
        ([MONEY, "null"], "\1", Decimal("0.01")),
        (["null", MILLIS], MOMENT_MS, MOMENT),
        (array(MONEY), ["\1"], [Decimal("0.01")]),
        ({"type": "map", "values": MILLIS}, {"k": MOMENT_MS}, {"k": MOMENT}),
        (INNER, {"at": MOMENT_MS}, {"price": Decimal("0.01"), "at": MOMENT}),
    ],
)
def test_a_default_is_like_a_written_value(kind, default, value):
    definition = record("R", n="int", more=(kind, default))
    old, new = Schema.load(record("R", n="int")), Schema.load(definition)
    assert repr(old.decode(b"\2", new)) == repr({"n": 1, "more": value})
    assert apache_value(definition, new.encode({"n": 1})) == {"n": 1, "more": value}
    many = Schema.load(array(definition)).encode([{"n": 1}])
    assert apache_value(array(definition), many) == [{"n": 1, "more": value}]


def test_records_do_not_share_a_default():
    old, new = Schema.load(record("R")), Schema.load(record("R", tags=(array("int"), [])))
    old.decode(b"", new)["tags"].append(1)
    assert old.decode(b"", new) == {"tags": []}


@pytest.mark.parametrize(
    "kind",
    [
        MONEY | {"scale": 7},
        MONEY | {"scale": -1},
        MONEY | {"precision": 0, "scale": 0},
        MONEY | {"precision": "6"},
        logical("decimal", "bytes"),
        FIXED_MONEY | {"precision": 7},
        logical("duration", "fixed", name="Span", size=3),
    ],
)
def test_an_invalid_logical_type_is_ignored(kind):
    definition = record("R", price=kind)
    schema, value = Schema.load(definition), {"price": b"\0\1\2"}
    plain = {key: kind[key] for key in kind.keys() & {"type", "name", "size"}}
    assert schema.encode(value) == apache_body(record("R", price=plain), value)
    assert schema.decode(schema.encode(value), schema) == value
    assert schema.definition == definition


def test_a_union_gives_the_writers_own_type_before_any_other():
    events = [record("a.Event", n="int"), record("b.Event", m="int")]
    for branches, value in [(["double", "long"], 2**53 + 1), (events, {"m": 1})]:
        writer = Schema.load(branches[1])
        assert writer.decode(apache_body(branches[1], value), Schema.load(branches)) == value


def test_only_records_with_a_symbol_or_branch_that_the_reader_lacks_are_bad():
    enum = {"type": "enum", "name": "E", "symbols": ["A", "B"]}
    definition = record("R", e=enum, n=["int", "null"])
    writer = Schema.load(definition)
    strict, lax = (
        Schema.load(record("R", e=enum | {"symbols": ["A"]} | more, n="int"))
        for more in ({}, {"default": "A"})
    )
    for reader, symbol in [(strict, "A"), (lax, "B")]:
        body = apache_body(definition, {"e": symbol, "n": 1})
        assert writer.decode(body, reader) == {"e": "A", "n": 1}
    for value, words in [({"e": "B", "n": 1}, "field 'e'"), ({"e": "A", "n": None}, "field 'n'")]:
        with pytest.raises(BadRecordError, match=words):
            writer.decode(apache_body(definition, value), strict)
