"""Calls in one worker's answers. tests/simulator has those of several workers, and of faults."""

import json

import pytest

from provenance_plugin.formats import ops
from provenance_plugin.formats.calls import Endpoint
from provenance_plugin.formats.query import query_from_fields
from provenance_plugin.formats.topology import PE, Site, Variable
from provenance_plugin.rules.language.rule import rule_from_text
from provenance_plugin.service.disclosure import Disclosure
from provenance_plugin.trace.context import TraceContext
from tests.support.memory import addresses, new_tracing
from tests.trace.written import Written

REDIS, REPLICA = Endpoint("redis", "key", "a"), Endpoint("redis", "key", "b")
SQL, HTTP = Endpoint("sqlite", "table", "a"), Endpoint("http", "", "")
KAFKA = Endpoint("kafka", "", "")


def agent(name, *inputs, systems=("redis",), **more):
    calls = tuple(Site(system, "app.py", 1) for system in systems)
    return PE(name, "agent", inputs, ("out",), calls=calls, is_fully_listed=True, **more)


def offsets(answer, topic="in"):
    return sorted(offset for name, _, offset in addresses(answer) if name == topic)


def kinds(answer, field):
    return {note["kind"] for note in answer[field]}


def read_after(writes, read=("k",), endpoint=REDIS, outcome=0):
    """Each write has a step of its own, and a last step reads and sends."""
    history = Written(agent("pe", "in"))
    for server, target, options in writes:
        history.call(history.take("pe"), server, writes=[target], **options)
    history.call(step := history.take("pe"), endpoint, reads=read, outcome=outcome)
    history.send(step)
    history.seal(closed=True)
    return history


SET, FAILED = {"replaces": True}, {"replaces": True, "outcome": ops.MAYBE}


@pytest.mark.parametrize(
    ("writes", "read", "seen"),
    [
        ([(REDIS, "k", SET), (REDIS, "k", SET), (REDIS, "k", {}), (REDIS, "j", SET)], {}, [1, 2]),
        ([(REDIS, "k", SET), (REPLICA, "k", SET)], {}, [0, 1]),
        ([(REDIS, "k", SET), (REDIS, "k", SET)], {"endpoint": REPLICA}, [0, 1]),
        ([(REDIS, "k", SET), (REDIS, "k", FAILED)], {}, [0, 1]),
        ([(REDIS, "k", FAILED), (REDIS, "k", SET)], {}, [0, 1]),
        ([(REDIS, "k", SET), (REDIS, "*", SET), (SQL, "k", {})], {}, [0, 1]),
        ([(REDIS, "k", SET), (REDIS, "j", SET)], {"read": ["*"]}, [0, 1]),
        ([(REDIS, "k", SET)], {"outcome": ops.GONE}, []),
        ([(HTTP, "k", {})], {"endpoint": HTTP}, []),
    ],
    ids=[
        "replaced",
        "replaced on another server",
        "read from another server",
        "a failed write replaces nothing",
        "a failed write may take effect late",
        "a write to any key",
        "a read of every key",
        "a miss",
        "a web service",
    ],
)
def test_what_a_read_may_have_seen(writes, read, seen):
    history = read_after(writes, **read)
    answer = history.ask("why", "out:0:0")
    assert (answer["status"], offsets(answer)) == ("complete", [*seen, len(writes)])
    assert answer["exact"] == (not seen)
    reached = [n for n in range(len(writes)) if addresses(history.ask("impact", f"in:0:{n}"))]
    assert reached == seen


def test_a_write_is_no_cause_and_a_read_is_no_effect():
    history = Written(agent("pe", "in", systems=("redis", "http")))
    history.call(step := history.take("pe"), HTTP, reads=["GET http://rates/today"])
    history.call(step, REDIS, writes=["seen:1", "seen:2"])
    history.call(step, REDIS, writes=["seen:1"])
    history.send(step)
    history.call(step, HTTP, reads=["GET http://rates/later"])
    history.seal(closed=True)
    why, impact = history.ask("why", "out:0:0"), history.ask("impact", "in:0:0")
    entry = {"system": "http", "operation": "read", "agent": "pe", "app": "app", "count": 1}
    assert why["external"] == [entry | {"target": "GET http://rates/today"}]
    assert (why["exact"], kinds(why, "assumptions")) == (True, {"service"})
    assert {"from": "external:http", "to": "pe:app/pe", "basis": "observed"} in why["edges"]
    written = [(each["operation"], each["target"], each["count"]) for each in impact["external"]]
    assert written == [("write", "seen:1", 2), ("write", "seen:2", 1)]
    assert (impact["exact"], impact["settled"]) == (True, False)


@pytest.mark.parametrize("graph", ["summary", "full"])
@pytest.mark.parametrize(
    ("patterns", "is_shown"), [("in", False), ("in,more", True), ("none", False)]
)
def test_targets_are_withheld_unless_every_input_of_their_agent_is_shown(patterns, is_shown, graph):
    history = Written(agent("pe", "in", "more"))
    history.call(step := history.take("pe"), REDIS, ["card:4111"], ["card:4111", "card:4222"])
    history.send(step)
    history.seal(closed=True)
    shown = Disclosure(patterns)
    context = TraceContext(
        history._index.reader, history.records, 10**6, shows_keys=False, shows_topic=shown.shows
    )
    for kind, record, count in (("why", "out:0:0", 1), ("impact", "in:0:0", 2)):
        query = query_from_fields({"id": "q", "kind": kind, "record": record, "graph": graph})
        answer = new_tracing().answer(query, context)[0]
        assert ("card" in json.dumps(answer)) == is_shown
        assert sum(entry["count"] for entry in answer["external"]) == count
        assert all(entry.get("withheld", False) != is_shown for entry in answer["external"])


def test_a_long_target_keeps_its_start_and_stays_apart_from_its_like():
    long = "k" * 200
    history = read_after([(REDIS, long + "a", {}), (REDIS, long + "b", {})], read=[long + "b"])
    answer = history.ask("why", "out:0:0")
    assert offsets(answer) == [1, 2]
    assert answer["external"][0]["target"] == "k" * 81 + "…"


def test_a_rule_still_narrows_an_agent_that_keeps_its_list_in_redis():
    history = Written(agent("pe", "in"), rules=[rule_from_text("pe", "in", "last(2)")])
    for _ in range(5):
        history.call(step := history.take("pe"), REDIS, writes=["list"])
        history.call(step, REDIS, reads=["list"])
        history.send(step)
    history.seal(closed=True)
    why, impact = history.ask("why", "out:0:4"), history.ask("impact", "in:0:1")
    assert (why["status"], why["exact"], offsets(why)) == ("complete", True, [3, 4])
    assert why["external"][0]["target"] == impact["external"][0]["target"] == "list"
    assert (impact["status"], offsets(impact, "out")) == ("complete", [1, 2])
    assert offsets(history.ask("why", "out:0:4", rules=False)) == [0, 1, 2, 3, 4]


def test_a_rule_leaves_in_what_another_agent_put_in_the_store():
    pes = agent("pe", "in"), agent("load", "rates")
    history = Written(*pes, rules=[rule_from_text("pe", "in", "last(1)")])
    rate = history.records.append("rates", 0)
    history.call(history.take("load", rate), REDIS, writes=["rate"], replaces=True)
    history.call(step := history.take("pe"), REDIS, reads=["rate"])
    history.send(step)
    history.seal(closed=True)
    assert addresses(history.ask("why", "out:0:0")) == {("in", 0, 0), ("rates", 0, 0)}
    assert addresses(history.ask("impact", "rates:0:0")) == {("out", 0, 0)}


def test_a_producer_of_the_apps_own_is_a_gap_only_for_topics_that_agents_read():
    history = Written(agent("pe", "in", systems=("kafka",)), agent("next", "inner", systems=()))
    history.call(history.take("pe"), KAFKA, writes=["foreign"])
    history.call(history.take("pe"), KAFKA, writes=["inner"])
    history.send(history.take("next", history.records.append("inner", 0)))
    history.seal(closed=True)
    assert history.ask("impact", "in:0:0")["status"] == "complete"
    assert kinds(history.ask("impact", "in:0:1"), "gaps") == {"untraced"}
    assert kinds(history.ask("why", "out:0:0"), "gaps") == {"unstamped"}


def test_a_client_with_no_adapter_that_is_only_written_to_is_a_gap_for_impact_alone():
    client = Variable("influx", "influx", "app.py", 7, "it has no adapter")
    history = Written(agent("pe", "in", systems=(), sinks=(client,)))
    history.send(history.take("pe"))
    history.seal(closed=True)
    assert history.ask("why", "out:0:0")["exact"]
    [gap] = history.ask("impact", "in:0:0")["gaps"]
    assert (gap["kind"], gap["variable"], gap["line"]) == ("opaque_state", "influx", 7)


def test_keys_with_ever_new_prefixes_take_bounded_room():
    history = Written(agent("pe", "in"))
    for first in "abcdefghij":
        history.call(history.take("pe"), REDIS, writes=[f"{first}{c}:cart" for c in "abcdefghij"])
        history.seal()
    families = [usage.family for usage in history._index.reader.catalog.usages.names]
    assert (len(families), families[-1]) == (17, "*")
