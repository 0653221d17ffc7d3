"""The search and the comparison of fields, with no app."""

import json
import random

import pytest

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats import objects
from provenance_plugin.render.regression import render_test
from provenance_plugin.replay.plan.fields import Fields, without
from provenance_plugin.replay.plan.reduction import reductions
from provenance_plugin.replay.protocol import Sent

FIELDS = Fields(lambda record: json.loads(record.value))


def reduced(items, suffices):
    return list([items, *reductions(items, suffices)][-1])


@pytest.mark.parametrize("seed", range(200))
def test_what_is_left_suffices_and_has_nothing_to_spare(seed):
    """The output is not monotone: an item can undo another."""
    rng = random.Random(seed)
    values = [rng.randrange(-3, 4) for _ in range(rng.randrange(1, 30))]

    def suffices(chosen):
        return sum(values[at] for at in chosen) == sum(values)

    left = reduced(range(len(values)), suffices)
    assert suffices(left)
    assert not any(suffices(left[:at] + left[at + 1 :]) for at in range(len(left)))


def test_of_equal_items_the_latest_is_kept_in_few_trials():
    trials = []

    def suffices(chosen):
        trials.append(chosen)
        return any(item % 100 == 7 for item in chosen)

    assert reduced(range(1000), suffices) == [907]
    assert len(trials) < 30


def sent(value, key=None, headers=()):
    return Sent("t", None, None, key, json.dumps(value).encode(), headers)


@pytest.mark.parametrize(
    ("old", "new", "names"),
    [
        (sent({"a": {"b": 1, "c": 2}}), sent({"a": {"b": 1, "c": 3}}), {"a.c"}),
        (sent({"a": [{"t": 1}, {"t": 2}]}), sent({"a": [{"t": 1}, {"t": 3}]}), {"a[].t"}),
        (sent({"a": 1}), sent({"a": 1.0}), {"a"}),
        (sent({"a": 1, "b": 2}), sent({"b": 2, "a": 1}), {"(value)"}),
        (sent(1, b"k"), sent(2, b"j"), {"(key)", "(value)"}),
        (sent(1, headers=(("h", b"1"),)), sent(1, headers=(("h", b"2"),)), {"(header h)"}),
        (sent({"times": [1, 2]}), sent({"times": [3]}), {"times[]", "(shape)"}),
        (sent({"a": 1}), sent({"a": 1}), set()),
    ],
)
def test_differing_fields_are_named(old, new, names):
    assert FIELDS.differing(old, new) == names


def test_a_models_own_fields_are_all_of_its_fields():
    record = sent({"id": 1, "__faust": {"ns": "app.Alert"}})
    assert FIELDS.is_all_of(record, {"id"})
    assert not FIELDS.is_all_of(sent({"id": 1, "sum": 2}), {"id"})


def test_a_list_keeps_its_length_without_its_ignored_items():
    value = {"id": 1, "times": [1, 2], "rows": [{"at": 1, "n": 2}]}
    assert without(value, {"id", "times[]", "rows[].at"}) == {
        "times": [None, None],
        "rows": [{"n": 2}],
    }


@pytest.mark.parametrize(
    ("record", "value"), [('a:0:1"""', 1), ("a:0:1", float("nan")), ("a:0:1", random.Random)]
)
def test_an_answer_cannot_put_code_in_a_test(record, value):
    tree = ["Decimal", "1"] if value is random.Random else value
    data = json.loads(objects.encode({"records": [], "setup": {}, "from_end": 1}))
    with pytest.raises(ProvenanceError):
        render_test(record, {"data": data | {"expected": tree}})
