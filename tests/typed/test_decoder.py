import json
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from confluent_kafka.schema_registry import header_schema_id_serializer
from confluent_kafka.schema_registry.common.serde import SchemaId
from confluent_kafka.serialization import MessageField, SerializationContext

from provenance_plugin.formats.records import Record
from provenance_plugin.rules.elements import Binding
from provenance_plugin.typed.decoder import Decoder
from provenance_plugin.typed.errors import BadRecordError, RegistryError
from tests.typed.schemas import PRESSURE, VITALS, record, vitals


def guid_header(guid):
    """As Confluent's serializer writes it."""
    context = SerializationContext("topic", MessageField.VALUE, [])
    header_schema_id_serializer(b"", context, SchemaId("AVRO", None, str(guid)))
    return context.headers


def test_json_needs_no_registry():
    assert Decoder().decode(b'{"a": [1.5, NaN, 1e999]}') == {"a": [1.5, "NaN", "1e999"]}
    assert Decoder().decode(None) is None
    record = Record("t", 0, 7, 1500, b"k", b'{"a": 1, "b": 2}')
    assert Decoder().row(record, Binding("pe", "t", ("a",))) == (7, b"k", 1.5, {"a": 1})


@pytest.mark.parametrize("value", [b"", b"\xff", b"plain", b"[" * 100_000], ids=range(4))
def test_other_bytes_are_bad(value):
    with pytest.raises(BadRecordError):
        Decoder().decode(value)


def test_threads_share_one_request(proxy, confluent, name):
    write, decoder = confluent.writer(name, VITALS), Decoder(proxy.url)
    values = [write(vitals(n)) for n in range(40)]
    readers = [PRESSURE, None] * 20
    with ThreadPoolExecutor(8) as pool:
        decoded = list(pool.map(decoder.decode, values, [None] * 40, readers))
    assert decoded == [vitals(n) if n % 2 else {"bp": vitals(n)["bp"]} for n in range(40)]
    assert len(proxy.requests) == 1


def test_every_avro_type_comes_out_as_json(registry, confluent, name):
    money = {"type": "bytes", "logicalType": "decimal", "precision": 30, "scale": 2}
    moment = {"type": "long", "logicalType": "timestamp-millis"}
    schema = record("All", raw="bytes", at=moment, small=money, large=money, odd="double")
    value = {
        "raw": b"\xff",
        "at": datetime(2020, 1, 2, tzinfo=UTC),
        "small": Decimal("1.10"),
        "large": Decimal("12345678901234567890.01"),
        "odd": float("-inf"),
    }
    decoded = Decoder(registry).decode(confluent.writer(name, schema)(value))
    assert json.loads(json.dumps(decoded, allow_nan=False)) == {
        "raw": "/w==",
        "at": "2020-01-02T00:00:00+00:00",
        "small": 1.1,
        "large": "12345678901234567890.01",
        "odd": "-Infinity",
    }


def test_a_guid_header_frames_a_record_and_a_copied_one_does_not(proxy, confluent, name):
    guid, framed = uuid.uuid4(), confluent.writer(name, VITALS)(vitals(1))
    # This registry is older than GUIDs, so the proxy answers for one.
    proxy.aliases[f"guids/{guid}"] = f"ids/{int.from_bytes(framed[1:5])}"
    decoder, derived = Decoder(proxy.url), confluent.writer(f"{name}2", record("B", n="int"))
    assert decoder.decode(framed[5:], guid_header(guid)) == vitals(1)
    for copied in (guid, uuid.uuid4()):
        assert decoder.decode(derived({"n": 3}), guid_header(copied)) == {"n": 3}
        assert decoder.decode(b'{"n": 3}', guid_header(copied)) == {"n": 3}


def test_a_failing_registry_is_not_asked_for_every_record(proxy, monkeypatch):
    monkeypatch.setattr("provenance_plugin.typed.decoder._REMEMBER_FAILURE_SECONDS", 600)
    proxy.authorization, decoder = "secret", Decoder(proxy.url)
    for schema_id in range(1, 20):
        with pytest.raises(RegistryError):
            decoder.decode(bytes([0, 0, 0, 0, schema_id]))
    assert len(proxy.requests) == 1


def test_only_avro_needs_the_extra():
    script = """
import sys
sys.modules["fastavro"] = None
from provenance_plugin.errors import ProvenanceError
from provenance_plugin.typed import bindings, decoder
print(decoder.Decoder().decode(b"[1]"))
try:
    decoder.Decoder().decode(bytes(6))
except ProvenanceError as error:
    print(error)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.startswith("[1]\nAvro needs the 'avro' extra"), done.stderr
