"""Which cell a key means. tests/keys has the kinds of key on a real worker."""

import enum
import random
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

import faust
import pytest
from faust.windows import HoppingWindow

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats import ops
from provenance_plugin.formats.query import query_from_fields
from provenance_plugin.formats.topology import PE
from provenance_plugin.trace.context import NotYetError, TraceContext
from tests.support.memory import addresses, new_tracing
from tests.trace.written import Written


class Colour(enum.Enum):
    RED = "red"


class Account(faust.Record):
    number: int


@dataclass(frozen=True)
class Seat:
    row: str
    colour: Colour


@dataclass(eq=False)
class Ticket:
    number: int


def table_of(*keys, window=()):
    """The record at offset n wrote the nth key."""
    history = Written(PE("count", "agent", ("in",), (), ("t",)))
    tables = tuple(replace(table, window=window) for table in history._topology.tables)
    history._topology = replace(history._topology, tables=tables)
    for key in keys:
        history.use(history.take("count"), ops.WRITE, "t", key)
    history.seal()
    return history


def writer_of(history, key, **more):
    ((_, _, offset),) = addresses(history.ask("why", table="t", key=key, **more))
    return offset


@pytest.mark.parametrize(
    ("stored", "asked"),
    [
        (Colour.RED, "red"),
        (Account(1), {"number": 1}),
        (Seat("a", Colour.RED), {"colour": "red", "row": "a"}),
        (Decimal("0.10"), "0.10"),
        (datetime(2026, 3, 1, 12, tzinfo=UTC), "2026-03-01T12:00:00+00:00"),
        (("1", 2), [1, "2"]),
        ((b"a", "b"), ["a", "b"]),
        (frozenset({1, 2}), [1, 2]),
        (None, "null"),
        ("a\nb", "a\nb"),
    ],
)
def test_an_object_is_found_by_its_plain_form_and_as_it_is_shown(stored, asked):
    history = table_of("other", stored, 7)
    assert writer_of(history, asked) == 1
    (cell,) = history.ask("impact", "in:0:1")["cells"]
    assert writer_of(history, cell["key"]) == 1


def test_a_key_that_is_given_exactly_is_never_taken_for_another():
    keys = [1001, "1001", "ann", b"\xffann", "x" * 200 + "a", "x" * 200 + "b"]
    for order in (keys, keys[::-1]):
        history = table_of(*order)
        for offset in range(len(order)):
            (cell,) = history.ask("impact", f"in:0:{offset}")["cells"]
            assert writer_of(history, cell["key"]) == offset
            assert not history.ask("why", table="t", key=cell["key"])["warnings"]


def test_keys_that_are_alike_are_listed():
    with pytest.raises(
        ProvenanceError, match=r"2 keys .* are like .*\[1,\"2\"\].*Give one exactly"
    ):
        table_of((1, "2"), ("1", 2)).ask("why", table="t", key=[1, 2])


def test_of_objects_that_look_alike_the_latest_is_taken():
    answer = table_of(Ticket(1), Ticket(1), Ticket(2)).ask("why", table="t", key={"number": 1})
    assert addresses(answer) == {("in", 0, 1)}
    assert "2 cells" in answer["warnings"][0]


def test_near_keys_are_offered_unless_keys_are_withheld():
    history = table_of(*(f"patient-{n}" for n in range(3000)), "Annabel")
    with pytest.raises(NotYetError, match=r'No step has used it.* nearest: "Annabel"\.$'):
        history.ask("why", table="t", key="anabel")
    query = query_from_fields({"id": "q", "kind": "why", "table": "t", "key": "anabel"})
    context = TraceContext(history._index.reader, history.records, 10**6, shows_keys=False)
    with pytest.raises(NotYetError) as refusal:
        new_tracing().answer(query, context)
    assert "Annabel" not in str(refusal.value)


def test_only_a_key_that_was_there_is_said_to_be_deleted():
    history = table_of(UUID(int=1))
    history.use(history.take("count"), ops.DELETE, "t", UUID(int=1))
    history.seal()
    for number in (1, 2):
        with pytest.raises(NotYetError) as refusal:
            history.ask("why", table="t", key=str(UUID(int=number)))
        assert ("deleted" in str(refusal.value)) == (number == 1)


def test_common_keys_are_found_beyond_the_search(monkeypatch):
    monkeypatch.setattr("provenance_plugin.trace.cell_keys.MAX_SEARCHED_KEYS", 2)
    history = table_of(UUID(int=1), b"ann", "7", Colour.RED, "a", "b")
    assert [writer_of(history, key) for key in (str(UUID(int=1)), "ann", 7)] == [0, 1, 2]
    with pytest.raises(NotYetError, match="none of the latest 2 keys"):
        history.ask("why", table="t", key="red")


@pytest.mark.parametrize(("size", "step"), [(60, 60), (60, 20), (60, 25), (10, 3), (7.5, 2.5)])
def test_a_time_picks_the_last_window_that_holds_it(size, step):
    window, chance = HoppingWindow(size, step), random.Random(1)
    times = [1_700_000_000 + chance.randrange(2000) / 10 for _ in range(20)]
    spans = sorted({span for time in times for span in window.ranges(time)})
    history = table_of(*(("ann", span) for span in spans), window=(float(size), float(step)))
    for time in times:
        latest = max(span for span in spans if span[0] <= time < span[0] + size)
        assert spans[writer_of(history, "ann", time=time)] == latest
    with pytest.raises(NotYetError, match="None of its windows holds that time"):
        history.ask("why", table="t", key="ann", time=5)
