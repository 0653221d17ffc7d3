import random

import pytest

from provenance_plugin.rules.language.algebra import EVERYTHING, Carries, Flow
from provenance_plugin.rules.language.compose import Member, compose
from provenance_plugin.rules.language.evaluate import Item
from provenance_plugin.rules.language.rule import rule_from_text
from provenance_plugin.rules.language.tokens import RuleError
from tests.rules.listed import Listed, item, numbers
from tests.rules.oracle import TESTS, as_text, brute, random_primitive, random_rule, random_stream

ONE_TO_ONE = Flow(Carries.ONE_TO_ONE)
EVEN = Flow(Carries.ONE_TO_ONE, period=1)


def member(name, source, sink, *selects, flow=ONE_TO_ONE):
    cases = [case if isinstance(case, tuple) else (case, None) for case in selects]
    rules = tuple(rule_from_text(name, source, select, when) for select, when in cases)
    return Member(name, (source,), (sink,), rules, flow)


def composed(upstream, downstream, flow):
    members = [member("up", "a", "b", upstream, flow=flow), member("down", "b", "c", downstream)]
    [route] = compose(members, "c")
    return route.bound_for(Item(None, 0, {}))


def run(rng, stream, cases, carries):
    """A member's outputs, each with its true causes and its anchor on the boundary."""
    outputs = []
    for position, trigger in enumerate(stream):
        for _ in range(1 if carries == Carries.ONE_TO_ONE else rng.choice([0, 1, 1, 2])):
            seen = {
                "key": trigger["key"],
                "stamp": trigger["stamp"] + rng.randrange(3),
                "ts": trigger["ts"] + (0 if carries >= Carries.TIME else rng.randrange(-3, 4)),
                "x": rng.randrange(10),
            }
            past = stream[: position + 1]
            covering = [rule for rule, when in cases if when is None or TESTS[when](seen)]
            used = [e for rule in covering for e in brute(rule, past, seen)] if covering else past
            key = trigger["key"] if carries >= Carries.KEY else b"k%d" % rng.randrange(3)
            causes = set().union(*(e["causes"] for e in used))
            outputs.append(
                seen | {"key": key, "seen": seen, "causes": causes, "anchor": trigger["anchor"]}
            )
    return outputs


def boundary(rng, spacing):
    stream = random_stream(rng, 24)
    for n, element in enumerate(stream):
        element |= {"causes": {n}, "anchor": n}
        if spacing == "stream":
            element["ts"] = n
        elif spacing == "key":
            element["ts"] = sum(e["key"] == element["key"] for e in stream[:n])
    return stream


def check(rng, pipeline, spacing):
    """Runs the members for real. Returns how many answers were exact, and how many narrowed."""
    source = stream = boundary(rng, spacing)
    members = []
    for n, (cases, carries) in enumerate(pipeline):
        flow = Flow(carries, 1 if spacing else None, spacing == "key")
        texts = [(as_text(rule), when) for rule, when in cases]
        members.append(member(f"m{n}", f"t{n}", f"t{n + 1}", *texts, flow=flow))
        stream = run(rng, stream, cases, carries)
        spacing = spacing if carries == Carries.ONE_TO_ONE else None
    [route] = compose(members, f"t{len(pipeline)}")
    exact = narrowed = 0
    for output in stream[::2]:
        past = source[: output["anchor"] + 1]
        selection, bound = route.select(item(output["seen"]), Listed(past))
        found = set(numbers(selection))
        assert found >= output["causes"], route
        assert not bound.exact or found == output["causes"], route
        exact += bound.exact
        narrowed += len(found) < len(past)
    return exact, narrowed


@pytest.mark.parametrize("seed", range(4))
def test_composed_rules_never_miss_a_cause_and_are_exact_where_they_say_so(seed):
    rng = random.Random(seed)
    exact = narrowed = 0
    for _ in range(400):
        pipeline = []
        for _ in range(rng.choice([2, 2, 3, 4])):
            guards = rng.choice([[None]] * 8 + [["x > 4"], ["x > 4", None], []])
            cases = [(random_rule(rng, rng.choice([0, 0, 0, 1, 3])), when) for when in guards]
            pipeline.append((cases, rng.choice([*Carries, *[Carries.ONE_TO_ONE] * 4])))
        if rng.random() < 0.4:  # plain pipelines, where most exact forms arise
            kinds = rng.choice([["last"], ["between"], ["last", "between"]])
            plain = (random_rule(rng, rng.choice([0, 0, 1]), kinds=kinds) for _ in pipeline)
            pipeline = [([(rule, None)], Carries.ONE_TO_ONE) for rule in plain]
        counts = check(rng, pipeline, rng.choice([None, "stream", "key"]))
        exact, narrowed = exact + counts[0], narrowed + counts[1]
    assert exact > 100
    assert narrowed > 1000


def test_a_value_rule_after_a_time_rule_never_misses_a_cause():
    rng = random.Random(5)
    for _ in range(150):
        window = random_primitive(rng, kinds=["between"])
        latest = ("then", random_primitive(rng, ["where"]), random_primitive(rng, ["last"]))
        pipeline = [([(rule, None)], rng.choice(list(Carries))) for rule in (window, latest)]
        exact, _ = check(rng, pipeline, rng.choice([None, "stream", "key"]))
        assert not exact


@pytest.mark.parametrize(
    ("upstream", "downstream", "flow", "expected", "exact"),
    [
        (
            "between(5, 0, time='t')",
            "between(10, 2, time='t')",
            EVEN,
            'between(15, 2, time="t")',
            1,
        ),
        ("between(5, 0)", "between(10, 2)", Flow(), "between(15, 2)", 0),
        ("last(5)", "last(3)", ONE_TO_ONE, "last(7)", 1),
        ("last(5)", "last(3)", Flow(), 'where("true")', 0),
        ("last(5).where('x > 1')", "last(3)", ONE_TO_ONE, 'last(7) & where("x > 1")', 1),
        ("where('x > 1').last(5)", "last(1)", Flow(), 'where("x > 1").last(5)', 1),
        ("last(1)", "between(9, time='t').last(2)", EVEN, 'between(9, 0, time="t").last(2)', 1),
        ("last(5)", "between(10, 2, time='t')", EVEN, 'between(14, 2, time="t")', 1),
        ("between(5)", "between(60).where('x > 10').last(10)", Flow(), "between(65, 0)", 0),
    ],
)
def test_the_algebra(upstream, downstream, flow, expected, exact):
    bound = composed(upstream, downstream, flow)
    assert (str(bound.selector), bound.exact) == (expected, bool(exact))


def test_a_route_prints_its_bound_and_the_cascade_behind_it():
    members = [
        member("mean", "readings", "means", "between(5, per_key=True)"),
        member("alert", "means", "alerts", ("where('x > 10').last(10, per_key=True)", "on")),
    ]
    [route] = compose(members, "alerts")
    assert str(route).splitlines() == [
        "readings -> mean -> means -> alert -> alerts",
        '  when "on": where("true", per_key=True)  (a bound: a predicate tests values that were '
        "not kept; a count of filtered elements has no fixed extent)",
        '  otherwise: where("true")  (a bound: alert has outputs that no rule covers; '
        "the rules have no exact form together)",
        '    from means -> alert: where("x > 10").last(10, per_key=True) when "on"',
        "    from readings -> mean: between(5, 0, per_key=True)",
    ]


def test_each_way_round_a_diamond_is_a_route():
    rules = tuple(rule_from_text("join", topic, "last(2)") for topic in ("left", "right"))
    members = [
        member("a", "in", "left", "last(3)"),
        member("b", "in", "right", "last(8)"),
        Member("join", ("left", "right"), ("out",), rules, ONE_TO_ONE),
    ]
    routes = compose(members, "out")
    assert [(r.source, str(r.cases[0][1])) for r in routes] == [
        ("in", "last(4)  (exact)"),
        ("in", "last(9)  (exact)"),
    ]


def test_a_loop_is_bounded_by_all_the_past():
    rules = tuple(rule_from_text("a", topic, "last(1)") for topic in ("in", "back"))
    members = [Member("a", ("in", "back"), ("out",), rules), member("b", "out", "back", "last(1)")]
    [route] = compose(members, "out")
    bound = route.bound_for(Item(None, 0, {}))
    assert (bound.selector, bound.loose) == (EVERYTHING, ("a is part of a loop",))


def test_an_output_that_no_member_writes_is_refused():
    with pytest.raises(RuleError, match="Did you mean 'alerts'"):
        compose([member("a", "in", "alerts")], "alert")
