import json
import random
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pytest

from provenance_plugin.errors import FormatError
from provenance_plugin.rules.language import between, last, where
from provenance_plugin.rules.language.evaluate import Item, select
from provenance_plugin.rules.language.predicate import Undecidable, parse_predicate
from provenance_plugin.rules.language.rule import Rule, rules_from_json, rules_to_json
from provenance_plugin.rules.language.rulefile import parse_rule_file
from provenance_plugin.rules.language.text import parse_selector
from provenance_plugin.rules.language.tokens import RuleError

FORMATS = Path(__file__).parent.parent / "formats"
SAMPLE = [
    Rule(
        "alert",
        "vitals",
        where('systolic > 130 and ward == "Süd"').last(10, per_key=True),
        parse_predicate("level == 1"),
        "alerts",
    ),
    Rule(
        "monitor.smooth",
        "readings",
        between(10, 2.5, time="ts", output_time="end", lateness=60) | last(1),
    ),
]
VALUE = {
    "bp": {"systolic": 140, "diastolic": 90.5},
    "ward": "it's 3",
    "tags": ["a", "b"],
    "ok": True,
    "none": None,
    "odd name": 1,
    "in": 2,
    "größe": 3,
    "dose": Decimal("0.1"),
    "at": datetime(2024, 5, 1, 12, tzinfo=UTC),
    "day": date(2024, 5, 1),
}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("bp.systolic > 130 and bp.diastolic > 100", False),
        ("bp.systolic > 130 or bp.diastolic > 100 and not ok", True),
        ("(bp.systolic > 130 or bp.diastolic > 100) and not ok", False),
        ("-1e2 < bp.diastolic <= 90.5 < bp['systolic']", True),
        ("bp.systolic == 140.0", True),
        ("ward == 'it\\'s 3' and ward != \"x\" and '3' in ward", True),
        ("ward in ('x', 5) or bp.systolic not in [140, 150,]", False),
        ("'a' in tags and tags[-1] == 'b' and tags[2] == null", True),
        ("none == null and missing.deeper == None and ok == True and ok != null", True),
        ("none > 1 or none <= 1 or missing or none in [1]", False),
        ("`odd name` == 1 and `in` == 2 and größe == 3 and $.ok and 'bp' in $", True),
        ("dose == 0.1 and at > '2024-05-01T13:00:00+02:00' and day == '2024-05-01'", True),
        ("ward.__class__ == null", True),
        ("größe\u00a0==\u00a03\u202fand\tward != 'it\\'s\u00a03'", True),
    ],
)
def test_predicates(text, expected):
    assert parse_predicate(text).test(VALUE) is expected


@pytest.mark.parametrize(
    "text",
    ["ward > 3", "ward == 3", "ok == 1", "ward", "ward in [1, 2]", "tags > tags", "at > 'x'"],
)
def test_comparing_unlike_things_is_undecidable_rather_than_false(text):
    with pytest.raises(Undecidable):
        parse_predicate(text).test(VALUE)


@pytest.mark.parametrize(
    ("parse", "marked", "message"),
    [
        (where, "level ^= 1", "Compare with '=='"),
        (where, "a > 1 ^&& b", "Write 'and'"),
        (where, "a > ^", "found the end"),
        (where, "(a > 1^", r"Expected '\)'"),
        (where, "a == ^'x", "never closed"),
        (where, "a == ^\u201cx\u201d", "straight quotes"),
        (where, "a ^+ 1 > 2", "no meaning"),
        (where, "a in ^5", "a list"),
        (where, "a > ^1e999", "too large"),
        (where, "^'a' == 'b'", "tests no field"),
        (where, "^", "found the end"),
        (where, "__import__^('os').system('true')", "cannot call functions"),
        (parse_selector, "last(1).^lst(3)", "Did you mean 'last'"),
        (parse_selector, "last(3, ^perkey=True)", "Did you mean 'per_key'"),
        (parse_selector, "last(1) | ^last(0)", "at least 1"),
        (parse_selector, "^between(2, 10)", r"Write between\(10, 2\)"),
        (parse_selector, "^last()", "missing a required argument"),
        (parse_selector, "where(^x > 1)", "in quotes"),
        (parse_selector, "last(1) ^and last(2)", "'&'"),
    ],
)
def test_an_error_points_at_the_spot(parse, marked, message):
    text = marked.replace("^", "")
    with pytest.raises(RuleError, match=message) as raised:
        parse(text)
    assert str(raised.value).split("\n")[1:] == ["    " + text, " " * (4 + marked.index("^")) + "^"]


@pytest.mark.parametrize(
    "make",
    [
        lambda: last(1.5),
        lambda: last(True),
        lambda: last(1, per_key="no"),
        lambda: between(float("nan")),
        lambda: between("10"),
        lambda: between(1, time="a b"),
        lambda: between(1, lateness=-1),
        lambda: where(lambda value: True),
        lambda: last(1) and last(2),
        lambda: last(1) | "x > 1",
        lambda: where("x == 1 or " * 2000 + "x"),
        lambda: where("(" * 4000 + "x" + ")" * 4000),
        lambda: where("not " * 2000 + "x"),
        lambda: parse_selector("(" * 40_000 + "last(1)" + ")" * 40_000),
        lambda: parse_selector("last(1)|" * 5000 + "last(1)"),
    ],
)
def test_wrong_or_oversized_selectors_are_refused(make):
    with pytest.raises(RuleError):
        make()


def test_the_deepest_selector_allowed_is_printed_read_and_evaluated():
    selector = where("(" * 100 + "x" + ")" * 100)
    for level in range(100):
        selector = selector & last(2) if level % 2 else selector | last(1)
    again = parse_selector(str(selector))
    assert again == selector
    past = [Item(None, 0, {"x": True}, n) for n in range(5)]
    assert select(again, past[0], lambda wanted: past).items == past[:2]
    with pytest.raises(RuleError, match="nested 100 deep"):
        selector | last(1)


def test_mangled_text_is_parsed_or_refused_and_never_crashes():
    rng = random.Random(1)
    refused = 0
    for _ in range(3000):
        text = list(str(rng.choice(SAMPLE).selector))
        for _ in range(rng.randrange(1, 4)):
            text[rng.randrange(len(text))] = rng.choice(["", *"()[]'\"\\`.,=&|$-1e \0"])
        try:
            parse_selector("".join(text))
        except RuleError:
            refused += 1
    assert 1500 < refused < 3000


def test_published_rules_of_format_1_open():
    data = json.loads((FORMATS / "rules-1.json").read_bytes())
    assert list(rules_from_json(data)) == SAMPLE
    assert rules_to_json(SAMPLE) == data
    with pytest.raises(FormatError, match="Upgrade"):
        rules_from_json(data | {"version": 2})
    with pytest.raises(FormatError, match="damaged"):
        rules_from_json(data | {"rules": [{"pe": "a"}]})


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_a_rule_file_of_format_1_opens_however_it_was_saved(encoding, newline):
    text = (FORMATS / "rules-1.toml").read_text("utf-8").replace("\n", newline)
    assert parse_rule_file(text.encode(encoding), "rules.toml") == SAMPLE


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 1", "", "has no version. Add a line: version = 1"),
        ("version = 1", "version = 2", "has version 2"),
        ("version = 1", "version =\u00a01", "line 1.*has a no-break space"),
        ("when =", "whem =", "rule 1 has the unknown key 'whem'. Did you mean 'when'"),
        ('topic = "readings"', "", "rule 2 has no topic"),
        ('"level == 1"', "1", "rule 1: when is 1"),
        ("level == 1", "level = 1", r"(?s)rule 1: .*level = 1\n {10}\^"),
        ('"vitals"', "vitals", r"(?s)line 5.*topic = vitals\n {12}\^"),
        ("version = 1", "version = " + "[" * 5000, "nested too deeply"),
        ("version = 1", "#" * 1_000_001, "larger than"),
    ],
    ids=lambda text: text[:20],
)
def test_a_wrong_rule_file_says_what_and_where(old, new, message):
    text = (FORMATS / "rules-1.toml").read_text("utf-8").replace(old, new)
    with pytest.raises(RuleError, match=message):
        parse_rule_file(text.encode(), "rules.toml")


def test_a_rule_file_in_a_code_page_is_refused_rather_than_guessed():
    data = (FORMATS / "rules-1.toml").read_text("utf-8").encode("cp1252")
    with pytest.raises(RuleError, match="line 6 is not utf-8"):
        parse_rule_file(data, "rules.toml")
