"""Evidence files and the keeper's position, with no I/O. Never make the samples again."""

import json

import pytest

from provenance_plugin.errors import FormatError, ProvenanceError
from provenance_plugin.formats import evidence_file
from provenance_plugin.formats.answer import addresses_in, merge, split
from provenance_plugin.formats.query import query_from_fields
from provenance_plugin.incident import evidence_contents
from provenance_plugin.index.rows import ints
from provenance_plugin.render.evidence_file import render_evidence
from provenance_plugin.service.evidence_answers import evidence
from provenance_plugin.service.evidence_position import Position
from provenance_plugin.trace.context import TraceContext
from provenance_plugin.typed.decoder import Decoder
from tests.simulator.examiner import Examiner
from tests.simulator.history import History
from tests.support.data import CHECKOUT
from tests.support.memory import new_tracing

FORMATS = CHECKOUT / "tests" / "formats"
SAMPLE = (FORMATS / "evidence-1.json").read_bytes()


def test_the_first_format_opens():
    answer = evidence_file.decode(SAMPLE, "it")
    assert [address.offset for address in addresses_in(answer["sources"])] == [5, 6]
    assert answer["records"][1]["value"] == {"amount": 1, "in": "eur"}
    text = render_evidence(answer)
    for words in ("2 source records", 'totals["dan"] = 6', "last(2)", "d7e77e7781c6fc7e"):
        assert words in text


@pytest.mark.parametrize(
    "copy",
    [
        SAMPLE.replace(b"\n", b"\r\n"),
        SAMPLE.decode().encode("utf-16"),
        b"\xef\xbb\xbf" + SAMPLE.strip(),
        json.dumps(json.loads(SAMPLE), indent=2).encode(),
    ],
    ids=["crlf", "utf-16", "bom", "indented"],
)
def test_a_copy_as_text_opens(copy):
    assert evidence_file.decode(copy, "it") == evidence_file.decode(SAMPLE, "it")


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "is empty"),
        (b"a,b\n1,2\n", "not an evidence file"),
        (b"[" * 100_000, "not an evidence file"),
        (SAMPLE[:2000], "cut short"),
        (SAMPLE[:70], "cut short"),
        (SAMPLE.replace(b'"amount":1', b'"amount":2'), "checksum does not match"),
        (SAMPLE + SAMPLE, "checksum does not match"),
        (SAMPLE.replace(b'"version": 1', b'"version": 2'), "format 2.*Upgrade"),
        (SAMPLE.replace(b'"evidence": {', b'"evidence": {"exact": 1'), "first line"),
        (json.dumps(json.loads(SAMPLE)).replace("eur", "usd").encode(), "does not match"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_bad_file_is_refused(data, words):
    with pytest.raises(FormatError, match=words):
        evidence_file.decode(data, "it")


def test_no_changed_byte_goes_unnoticed():
    first_line = SAMPLE.index(b"\n") + 1
    for at in [*range(first_line), *range(first_line, len(SAMPLE), 29)]:
        with pytest.raises(ProvenanceError):
            evidence_file.decode(SAMPLE[:at] + bytes([SAMPLE[at] ^ 1]) + SAMPLE[at + 1 :], "it")


@pytest.mark.parametrize("limit", ["records", "bytes"])
def test_each_source_is_held_or_is_named_as_lacking(monkeypatch, limit):
    if limit == "records":
        monkeypatch.setattr(evidence_contents, "MOST_RECORDS", 3)
    else:
        monkeypatch.setitem(evidence_contents.ROOM, "records", 500)
    monkeypatch.setattr(evidence_contents.changelogs, "records_of", lambda *_: {})
    cut = 0
    for seed in range(3):
        world = (examiner := Examiner(History(seed).played()).catch_up()).world
        monkeypatch.setattr(type(world.cluster), "aborted", lambda *_: set(), raising=False)
        context = TraceContext(examiner.index.reader, world.cluster, world.now_ms)
        for record in examiner.questions()[examiner.why][::3]:
            address = ":".join(map(str, record.address))
            query = query_from_fields({"id": "q", "kind": "evidence", "record": address})
            answer = merge(split(evidence(new_tracing(), Decoder(), query, context)[0]))
            answer = evidence_file.decode(evidence_file.encode(answer), "it")
            lacking = [lack for lack in answer["lacks"] if "ranges" in lack]
            found = [each["address"] for each in answer["records"]]
            found += map(str, addresses_in(lacking))
            assert sorted(found) == sorted({address, *map(str, addresses_in(answer["sources"]))})
            cut += any(lack["kind"] == "limit" for lack in lacking)
    assert cut


def waiting(position):
    return sorted(offset for own in position.waiting.values() for offset in own.tolist())


@pytest.fixture
def position():
    return Position.from_bytes((FORMATS / "evidence-position-1.json").read_bytes(), "it")


def test_the_first_position_opens(position):
    assert (position.next, waiting(position)) == (120, [40, 41, 80, 117, 118, 119])
    again = Position.from_bytes(position.to_bytes(), "it")
    assert (again.reused, again.waiting.keys()) == ((90, 2), position.waiting.keys())
    with pytest.raises(FormatError):
        Position.from_bytes(position.to_bytes()[:-9], "it")
    with pytest.raises(ProvenanceError, match="Upgrade"):
        Position.from_bytes(b'{"version": 2}', "it")


def test_after_a_crash_records_are_tried_singly_and_ever_more_rarely(position):
    assert len(position.due(4999)[1]) == 0
    looks, due = position.due(5000)
    assert (looks, due.tolist()) == (1, [117])
    crashed = position.put_off(due, looks + 1, 5000, is_begun=True)
    assert (crashed.due(5000)[1].tolist(), waiting(crashed)) == ([118], waiting(position))
    alone = crashed.without(ints([40, 41, 80, 118, 119]))
    assert [alone.due(now)[1].tolist() for now in (20_000, 25_000)] == [[], [117]]


def test_offsets_that_a_new_leader_gives_out_again_are_kept_again(position):
    assert position.under_leader(4, 120).next == 120
    cut = position.under_leader(4, 118)
    assert (cut.next, cut.reused, waiting(cut)) == (118, (120, 4), [40, 41, 80, 117])
