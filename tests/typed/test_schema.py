import io
import json
import random

import avro.io
import avro.schema
import pytest
from avro.compatibility import ReaderWriterCompatibilityChecker, SchemaCompatibilityType
from fastavro.utils import generate_many

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.typed.errors import BadRecordError
from provenance_plugin.typed.schema import Schema
from tests.typed.schemas import BP, PRESSURE, VITALS, WITHOUT_BP, array, record, vitals

PRIMITIVES = ["int", "long", "float", "double", "string", "boolean"]


def random_pair(chance, names, depth=0):
    """A writer's type, and a reader's that differs from it here and there."""
    kind = chance.choice(["record", "array", "union", "enum", "plain"]) if depth else "record"
    name = f"n.T{next(names)}"
    if kind == "plain" or depth > 2:
        plain = chance.choice(PRIMITIVES)
        return plain, chance.choice([plain] * 4 + PRIMITIVES[:4])
    if kind == "enum":
        enum = {"type": "enum", "name": name, "symbols": ["A", "B"]}
        return enum, {**enum, "symbols": chance.choice([["A"], ["B", "A"], ["C", "A", "B"]])}
    if kind == "record":
        pairs = {f"f{n}": random_pair(chance, names, depth + 1) for n in range(3)}
        extra = chance.choice([{}] * 6 + [{"new": ("int", 1)}, {"new": "int"}])
        read = {field: pair[1] for field, pair in pairs.items() if chance.random() < 0.7}
        written = {field: pair[0] for field, pair in pairs.items()}
        return record(name, **written), record(name, **read, **extra)
    written, read = random_pair(chance, names, depth + 1)
    if kind == "array" or isinstance(written, list) or isinstance(read, list):
        return array(written), array(read)
    return chance.choice([written, ["null", written]]), chance.choice([read, ["null", read]])


def test_resolution_agrees_with_apache_avro():
    verdicts = []
    for seed in range(300):
        random.seed(seed)  # for fastavro's generator
        written, read = random_pair(random.Random(seed), iter(range(1000)))
        try:
            writer, reader = Schema.load(written), Schema.load(read)
        except ProvenanceError as error:
            assert "hold no data" in str(error)
            continue
        theirs = [avro.schema.parse(json.dumps(schema)) for schema in (read, written)]
        verdict = ReaderWriterCompatibilityChecker().get_compatibility(*theirs).compatibility
        verdicts.append(verdict is SchemaCompatibilityType.compatible)
        assert (reader.cannot_read(writer) is None) == verdicts[-1], seed
        for value in generate_many(written, 2 * verdicts[-1]):
            body = writer.encode(value)
            decoder = avro.io.BinaryDecoder(io.BytesIO(body))
            assert writer.decode(body) == avro.io.DatumReader(theirs[1]).read(decoder)
            assert tuple(sorted(writer.decode(body, reader))) == tuple(sorted(reader.fields))
    assert min(verdicts.count(True), verdicts.count(False)) > 50


@pytest.mark.parametrize(
    ("writer", "words"),
    [
        (WITHOUT_BP, "field 'bp', but The schema has only pulse, spo2. Give 'bp' a default"),
        (record("test.Vitals", bp=record("Bp", systolic="int")), "field 'bp.diastolic'"),
        (record("test.Vitals", bp=["null", BP]), "field 'bp' as record test.Bp, but The sch"),
        (record("Other", bp=BP), "add an alias"),
    ],
)
def test_a_mismatch_names_the_field(writer, words):
    assert words in Schema.load(PRESSURE).cannot_read(Schema.load(writer))


def test_aliases_rename_records_and_fields():
    reader = record("Renamed", oxygen="long") | {"aliases": ["test.Vitals"]}
    reader["fields"][0]["aliases"] = ["spo2"]
    writer, reader = Schema.load(VITALS), Schema.load(reader)
    assert reader.cannot_read(writer) is None
    assert writer.decode(writer.encode(vitals(1)), reader) == {"oxygen": 91}


def test_a_type_may_be_defined_in_one_schema_where_the_other_names_it():
    writer = Schema.load(record("Pair", before=BP, after="test.Bp"))
    reader = Schema.load(record("Pair", after=record("test.Bp", systolic="int")))
    body = writer.encode({"before": vitals(1)["bp"], "after": vitals(2)["bp"]})
    assert writer.decode(body, reader) == {"after": {"systolic": 122}}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"pulse": 2**31}, "pulse' is 2147483648, which is not a valid int"),
        ({"pulse": "fast"}, "pulse' is 'fast'"),
        ({"bp": {"systolic": 1}}, "diastolic"),
        ({"puls": 1}, "puls"),
    ],
)
def test_a_value_that_does_not_fit_is_refused(change, words):
    with pytest.raises(ProvenanceError, match=words):
        Schema.load(VITALS).encode(vitals(0) | change)


@pytest.mark.parametrize("reader", [None, PRESSURE])
def test_a_body_must_have_the_right_length(reader):
    schema = Schema.load(record("test.Vitals", bp=BP, note="string", weight="double"))
    body = schema.encode({"bp": vitals(0)["bp"], "note": "resting", "weight": 70.5})
    for wrong in [*(body[:size] for size in range(len(body))), body + b"\0"]:
        with pytest.raises(BadRecordError):
            schema.decode(wrong, reader and Schema.load(reader))


def test_a_record_nested_too_deeply_is_bad_and_crashes_nothing():
    schema = Schema.load(record("Node", next=["null", "Node"]))
    assert schema.decode(b"\2\0") == {"next": {"next": None}}
    with pytest.raises(BadRecordError, match="RecursionError"):
        schema.decode(b"\2" * 500_000 + b"\0")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding):
    schema = VITALS | {"doc": "SpO₂"}
    text = json.dumps(schema, indent=2, ensure_ascii=False).replace("\n", "\r\n")
    (tmp_path / "a.avsc").write_bytes(text.encode(encoding))
    assert Schema.load(tmp_path / "a.avsc").definition == schema


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "Cannot read"),
        (b"", "not JSON"),
        (b'{"doc": "caf\xe9"}', "Save it as UTF-8"),
        (b"[" * 100_000, "not JSON"),
        (b" " * 2_000_000, "1 MiB"),
        (b'{"type": "record"}', "not a valid Avro schema"),
        (b'"Unknown"', "not a valid Avro schema"),
        (b"3", "not a valid Avro schema"),
        (json.dumps(array(record("Empty", a="null"))).encode(), "hold no data"),
    ],
    ids=range(9),
)
def test_a_bad_file_is_named(tmp_path, content, words):
    if content is not None:
        (tmp_path / "a.avsc").write_bytes(content)
    with pytest.raises(ProvenanceError, match=words) as refusal:
        Schema.load(tmp_path / "a.avsc")
    assert "a.avsc" in str(refusal.value)
