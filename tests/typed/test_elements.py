import json
import random
from pathlib import Path

import pytest

from provenance_plugin.errors import FormatError, ProvenanceError
from provenance_plugin.rules import elements
from provenance_plugin.rules.elements import (
    TIME_TOLERANCE,
    Binding,
    Each,
    Function,
    Row,
    bindings_from_json,
    bindings_to_json,
    convert,
)

SAMPLE = Path(__file__).parents[1] / "formats" / "bindings-1.json"


def bound(mapping, fields=None):
    return Binding("pe", "topic", fields, None, mapping)


def rows(*values, keys=None):
    keys = keys or [b"k"] * len(values)
    return [Row(n, keys[n], 100.0 + n, value) for n, value in enumerate(values)]


def test_one_to_one_shows_only_the_fields_read():
    (element,) = convert(bound(None, ("bp",)), rows({"bp": 120, "spo2": 97})).elements
    assert element[:5] == (0, None, b"k", 100.0, {"bp": 120})


def test_an_item_looks_like_a_record_of_one():
    made = convert(bound(Each("mv", "ts", "hz")), rows({"ts": 10, "hz": 2, "mv": [7, 8]}))
    assert [(e.position, e.time, e.value) for e in made.elements] == [
        (0, 10, {"ts": 10, "hz": 2, "mv": 7}),
        (1, 10.5, {"ts": 10.5, "hz": 2, "mv": 8}),
    ]


@pytest.mark.parametrize("sizes", [[1], [5], [0, 1, 2, 7, 90]])
def test_elements_do_not_depend_on_packing(sizes):
    chance, epoch = random.Random(1), 1_798_171_939.25
    signal = [chance.randrange(1000) for _ in range(2000)]
    records, at = [], 0
    while at < len(signal):
        size = chance.choice(sizes)
        records.append({"ts": epoch + at / 360, "mv": signal[at : at + size]})
        at += size
    made = convert(bound(Each("mv", "ts", 360)), rows(*records)).elements
    assert [element.value["mv"] for element in made] == signal
    assert max(abs(e.time - epoch - n / 360) for n, e in enumerate(made)) < TIME_TOLERANCE


def test_several_types_are_numbered_in_order():
    mapping = Each("ecg", "ts", 4) + Each("bp", "ts") + Each("note")
    record = {"ts": "1970-01-01T00:00:08Z", "ecg": [1, 2], "bp": {"sys": 120}, "note": None}
    assert [
        (e.position, e.field, e.value) for e in convert(bound(mapping), rows(record)).elements
    ] == [
        (0, "ecg", {"ts": 8, "ecg": 1}),
        (1, "ecg", {"ts": 8.25, "ecg": 2}),
        (2, "bp", {"ts": 8, "bp": {"sys": 120}}),
    ]


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        ({"ts": 1, "hz": 1}, "no field 'mv'"),
        ([1], "no field 'mv'"),
        ({"ts": "soon", "hz": 1, "mv": [1]}, "not a time"),
        ({"ts": 10**400, "hz": 1, "mv": [1]}, "not a time"),
        ({"ts": 1, "hz": 0, "mv": [1]}, "not a rate"),
    ],
)
def test_a_record_that_does_not_fit_stands_whole(value, reason):
    made = convert(bound(Each("mv", "ts", "hz")), rows(value))
    assert [(e.position, e.value) for e in made.elements] == [(None, value)]
    assert reason in made.failed[0]


def test_a_function_splits_a_record():
    made = convert(bound(Function("f")), rows("a b", 3), {"f": lambda text: text.split()})
    assert [(e.offset, e.position, e.value) for e in made.elements] == [
        (0, 0, "a"),
        (0, 1, "b"),
        (1, None, 3),
    ]
    assert "AttributeError" in made.failed[1]


def test_a_function_is_never_imported():
    made = convert(bound(Function("builtins.list")), rows("ab"))
    assert [element.value for element in made.elements] == ["ab"]
    assert "-A" in made.failed[0]


def test_an_endless_function_is_stopped(monkeypatch):
    monkeypatch.setattr(elements, "MAX_ELEMENTS", 10)
    made = convert(bound(Function("f")), rows(1), {"f": lambda _: iter(int, 1)})
    assert "more than 10" in made.failed[0]


def pairs(values):
    return [sum(value["n"] for value in values)] if len(values) == 2 else []


def test_many_to_one_gathers_by_key_and_label():
    labels = [1, 1, 1, 2, 2, 2, 3, 3]
    keys = [b"a", b"b", b"a", b"b", b"a", b"b", b"a", b"a"]
    given = rows(*({"id": label, "n": 2**n} for n, label in enumerate(labels)), keys=keys)
    binding = bound(Function("f", by="id"))
    made = convert(binding, given, {"f": pairs}, from_start=True)
    assert [(e.earlier, e.offset, e.value) for e in made.elements] == [
        ((0,), 2, 5),
        ((3,), 5, 40),
        ((6,), 7, 192),
    ]
    later = convert(binding, given[1:], {"f": pairs})
    assert later.undecided == [1, 2]
    assert later.elements == made.elements[1:]


@pytest.mark.parametrize("arguments", [("mv", None, 360), ("mv", "ts", 0), (3,)])
def test_a_wrong_mapping_is_refused(arguments):
    with pytest.raises(ProvenanceError):
        Each(*arguments)


def test_format_1_opens_and_is_what_we_write():
    data = json.loads(SAMPLE.read_text())
    bindings = bindings_from_json(data)
    assert bindings["app.detect", "ecg"].mapping == Each("mv", "ts", "hz")
    assert bindings["app.alert", "vitals"].fields == ("bp",)
    assert bindings["app.chart", "bundles"].mapping == Each("ecg", "ts", 250) + Each("bp")
    assert bindings["app.join", "parts"].mapping == Function("app.whole@0123456789ab", "id")
    assert bindings_to_json(bindings.values()) == data


@pytest.mark.parametrize(
    "data", [{"version": 2}, {"version": 1}, [1], {"version": 1, "bindings": [{"pe": "a"}]}]
)
def test_damaged_bindings_are_refused(data):
    with pytest.raises(FormatError):
        bindings_from_json(data)
