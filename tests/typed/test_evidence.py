import base64

from provenance_plugin.formats.records import Record
from provenance_plugin.service.evidence_answers import _decoded
from provenance_plugin.typed.decoder import Decoder


def test_an_evidence_file_has_avro_decoded_or_says_why_not(confluent, proxy, name):
    value = {"note": "n" * 30_000}  # an answer would cut it
    schema = {"type": "record", "name": "Noted", "fields": [{"name": "note", "type": "string"}]}
    write = confluent.writer(name, schema)
    long, short = (Record(name, 0, 0, 0, None, write(each)) for each in (value, {"note": "n"}))
    assert _decoded(Decoder(proxy.url), long) == ({"key": None, "value": value}, None)
    proxy.authorization = "secret"
    shown, flaw = _decoded(Decoder(proxy.url), short)
    assert (flaw.kind, "refused access" in flaw.message) == ("unreadable", True)
    assert base64.b64decode(shown["value"]["base64"]) == short.value
