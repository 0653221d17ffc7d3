import random
from datetime import UTC, datetime

import pytest

from provenance_plugin.rules.language import between, last, where
from provenance_plugin.rules.language.evaluate import Item, select
from provenance_plugin.rules.language.predicate import Undecidable
from provenance_plugin.rules.language.reverse import Reach
from provenance_plugin.rules.language.text import parse_selector
from tests.rules.listed import Listed, item, numbers, summary
from tests.rules.oracle import as_text, brute, random_output, random_rule, random_stream


def steady(length, **changed):
    return [{"n": n, "key": b"k", "stamp": n, "ts": n, "x": 0, **changed} for n in range(length)]


def of_values(*values):
    return lambda wanted: reversed([Item(None, 0, value, n) for n, value in enumerate(values)])


@pytest.mark.parametrize("seed", range(4))
def test_random_rules_select_what_brute_force_does(seed):
    rng = random.Random(seed)
    selected = 0
    for _ in range(600):
        rule = random_rule(rng, depth=4)
        selector = parse_selector(as_text(rule))
        assert parse_selector(str(selector)) == selector
        past = random_stream(rng, rng.randrange(1, 60))
        output = random_output(rng, past[-1])
        found = numbers(select(selector, item(output), Listed(past, rng.choice([1, 3, 8]))))
        assert found == [e["n"] for e in brute(rule, past, output)], selector
        selected += bool(found)
    assert selected > 300


@pytest.mark.parametrize("seed", range(4))
def test_the_reverse_of_a_random_rule_misses_no_output(seed):
    rng = random.Random(seed)
    ruled_out = pairs = 0
    for _ in range(150):
        rule = random_rule(rng)
        selector = parse_selector(as_text(rule))
        stream = random_stream(rng, 30)
        outputs = [random_output(rng, trigger) for trigger in stream]
        causes = [{e["n"] for e in brute(rule, stream[: n + 1], outputs[n])} for n in range(30)]
        for start in range(0, 30, 3):
            reach = Reach(selector, item(stream[start]))
            for n in range(start, 30):
                if n > start and reach.counting:
                    reach.passed(item(stream[n]))
                admitted = reach.admits(summary([outputs[n]]))
                assert admitted or start not in causes[n], selector
                pairs += start not in causes[n]
                ruled_out += not admitted
    assert ruled_out > 0.85 * pairs


def test_both_ends_of_an_interval_are_included():
    output = item({"key": b"k", "stamp": 0, "ts": 80})
    chosen = select(between(10, 2, time="ts"), output, Listed(steady(81)))
    assert numbers(chosen) == list(range(70, 79))


def test_an_end_survives_float_rounding_at_unix_times():
    times = [1.8e9 + 0.1 * n for n in range(50)]
    history = of_values(*({"ts": time} for time in times))
    for n in range(3, 50):
        chosen = select(between(0.3, 0.1, time="ts"), Item(None, 0, {"ts": times[n]}), history)
        assert numbers(chosen) == [n - 3, n - 2, n - 1]


def test_the_order_of_a_chain_matters():
    history = of_values(*({"x": x} for x in [9, 9, 0, 9, 0]))
    output = Item(None, 0, {})
    assert numbers(select(where("x > 4").last(2), output, history)) == [1, 3]
    assert numbers(select(last(2).where("x > 4"), output, history)) == [3]


def test_times_may_be_numbers_iso_text_or_avro_timestamps():
    history = of_values(
        {"at": {"t": "1970-01-01T01:00:04+01:00"}},
        {"at": {"t": "1970-01-01T00:00:05Z"}},
        {"at": {"t": datetime(1970, 1, 1, 0, 0, 6, tzinfo=UTC)}},
        {"at": {"t": 7.0}},
        {"at": {"t": None}},
        {"at": {"t": "yesterday"}},
    )
    chosen = select(between(5, time="at.t", output_time="end"), Item(None, 0, {"end": 10}), history)
    assert numbers(chosen) == [1, 2, 3]
    assert [(i.origin, "at.t is neither" in why) for i, why in chosen.undecided] == [(5, True)]


def test_an_output_without_its_time_is_undecidable():
    with pytest.raises(Undecidable, match="no field ts"):
        select(between(5, time="ts"), Item(None, 0, {}), of_values())


def test_a_record_far_ahead_of_its_time_is_found_behind_any_amount_of_history():
    past = steady(5000)
    past[7]["ts"] = 4998
    history = Listed(past, 50)
    chosen = select(between(2, time="ts"), item(past[-1]), history)
    assert numbers(chosen) == [7, 4997, 4998, 4999]
    assert history.read == 100


@pytest.mark.parametrize(
    "selector",
    [
        last(10),
        where("x == 0").last(10),
        where("x == 1") & last(10),
        between(10, time="ts").where("x == 1"),
        where("x == 1").between(10, time="ts").last(3),
        between(10, time="ts", lateness=20) | last(1),
    ],
    ids=str,
)
def test_what_is_read_does_not_grow_with_the_history(selector):
    past = steady(5000)
    history = Listed(past, 50)
    select(selector, item(past[-1]), history)
    assert history.read <= 100


def test_one_record_that_breaks_the_declared_lateness_does_not_cut_the_answer_short():
    past = steady(200)
    past[197]["ts"] = 3
    chosen = select(between(5, time="ts", lateness=1), item(past[-1]), Listed(past))
    assert numbers(chosen) == [194, 195, 196, 198, 199]


def test_a_scan_says_where_it_met_its_limit():
    past = steady(100)
    chosen = select(where("x == 0"), item(past[-1]), Listed(past), limit=10)
    assert numbers(chosen) == list(range(90, 100))
    assert chosen.stopped_at.origin == 89
    assert select(where("x == 0"), item(past[-1]), Listed(past), limit=100).stopped_at is None


def test_a_field_that_no_element_has_is_noted():
    history = of_values({"systolic": 140}, {"pulse": 60})
    chosen = select(where("sistolic > 130 or pulse > 90"), Item(None, 0, {}), history)
    assert chosen.absent == ["sistolic"]
