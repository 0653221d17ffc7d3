"""Rules applied to the index: where they give way to observation, and what they cannot know."""

from dataclasses import replace

import pytest

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats import ops
from provenance_plugin.formats.ops import Shard
from provenance_plugin.formats.topology import PE, Variable
from provenance_plugin.index.parts import Pages
from provenance_plugin.rules.apply.history import Inputs
from provenance_plugin.rules.elements import Binding, Each, Function
from tests.rules.world import AGENT, World, addresses, elements, gap_kinds, offsets

MODEL = Variable("model", "model", "app.py", 3, "it is a database client")
TWO_PORTS = replace(AGENT, inputs=("in", "side"))
BOTH = (("in", 0), ("side", 0))


@pytest.fixture
def world():
    return World()


def echoed(worker, times, closed=True, **options):
    sent = [worker.echo({"ts": ts, "x": ts % 2}, **options) for ts in times]
    worker.flush(closed)
    return [source for source, _ in sent], [output for _, output in sent]


def bases(answer):
    return {(edge["from"], edge["basis"]) for edge in answer["edges"] if edge["to"][:3] == "pe:"}


def test_a_rule_narrows_a_buffer_and_makes_the_answer_exact(world):
    sources, outputs = echoed(world.worker("last(3)"), range(10))
    answer = world.why(outputs[7])
    assert (offsets(answer), answer["exact"], answer["warnings"]) == ([5, 6, 7], True, [])
    assert bases(answer) == {("in:0", "declared")}
    answer = world.impact(sources[2])
    assert (offsets(answer, "derived"), answer["exact"]) == ([2, 3, 4], True)
    assert world.fetched == 0


def test_an_output_that_no_guard_covers_is_observed(world):
    sources, outputs = echoed(world.worker(("agent", "in", "last(2)", "x == 1")), range(8))
    assert offsets(world.why(outputs[5])) == [4, 5]
    answer = world.why(outputs[4])
    assert (offsets(answer), answer["exact"]) == ([0, 1, 2, 3, 4], False)
    assert ("in:0", "observed") in bases(answer)
    assert offsets(world.impact(sources[2]), "derived") == [2, 3, 4, 6]


def test_a_rule_for_one_output_leaves_the_others_observed(world):
    pe = replace(AGENT, outputs=("out", "log"))
    worker = world.worker(("agent", "in", "last(1)", None, "out"), pes=[pe])
    steps = [worker.take(world.produce("in", n)) for n in range(3)]
    out, log = (worker.send(steps[-1], 0, topic=topic) for topic in ("out", "log"))
    worker.flush(closed=True)
    assert (offsets(world.why(out)), offsets(world.why(log))) == ([2], [0, 1, 2])
    assert addresses(world.impact(("in", 0, 0)), "derived") == {log}


def test_a_send_that_start_up_could_not_foresee_is_still_observed(world):
    worker = world.worker(("agent", "in", "last(1)", None, "out"))
    source = world.produce("in", 0)
    elsewhere = worker.send(worker.take(source), 0, topic="elsewhere")
    worker.flush(closed=True)
    assert addresses(world.impact(source), "derived") == {elsewhere}


def test_a_timer_that_fills_a_table_from_outside_stays_a_gap(world):
    timer = PE("refresh", "timer", tables=("state",), opaque=(MODEL,))
    worker = world.worker("last(1)", pes=[AGENT, timer])
    worker.take(("", -1, -1), pe="refresh")
    _, [output] = echoed(worker, [0])
    assert gap_kinds(world.why(output)) == ["opaque_state"]


def test_a_rule_replaces_observation_on_its_own_port_only(world):
    worker = world.worker("last(1)", pes=[TWO_PORTS], assigned=BOTH)
    taken = [world.produce(topic, 0) for topic in ("in", "side", "in", "side", "in")]
    output = worker.send([worker.take(address) for address in taken][-1], 0)
    worker.flush(closed=True)
    answer = world.why(output)
    assert addresses(answer) == {taken[1], taken[3], taken[4]}
    assert {("in:0", "declared"), ("side:0", "observed")} <= bases(answer)
    assert not answer["exact"]
    affected = [address for address in taken if addresses(world.impact(address), "derived")]
    assert affected == [taken[1], taken[3], taken[4]]


@pytest.mark.parametrize(("ruled", "gaps"), [(["in", "side"], []), (["in"], ["opaque_state"])])
def test_opaque_state_is_no_gap_once_every_port_has_a_rule(world, ruled, gaps):
    rules = [("agent", topic, "last(2)") for topic in ruled]
    worker = world.worker(*rules, pes=[replace(TWO_PORTS, opaque=(MODEL,))], assigned=BOTH)
    sources, outputs = echoed(worker, range(3), stateful=False)
    answer = world.why(outputs[2])
    assert (offsets(answer), gap_kinds(answer), answer["warnings"]) == ([1, 2], gaps, [])
    assert world.impact(sources[0])["status"] == "complete"


def test_a_rule_reaches_a_topic_that_another_agent_puts_in_a_table(world):
    keeper = PE("keeper", "agent", ("side",), tables=("state",))
    rules = ["last(1)", ("agent", "side", "last(2)")]
    worker = world.worker(*rules, pes=[AGENT, keeper], assigned=BOTH)
    for n in range(3):
        worker.take(world.produce("side", n), pe="keeper")
    slow = worker.take(world.produce("side", 3), pe="keeper", stateful=False)
    trigger, early = worker.echo(0)
    worker.recorder.access(slow, ops.BORROW, worker.state, b"all")
    _, late = worker.echo(1)
    worker.flush(closed=True)
    assert addresses(world.why(early)) == {trigger, ("side", 0, 1), ("side", 0, 2)}
    derived = [addresses(world.impact(("side", 0, n)), "derived") for n in range(4)]
    assert derived == [set(), {early}, {early, late}, {late}]


def test_a_rule_that_selects_what_the_step_cannot_have_used_is_warned_of(world):
    _, outputs = echoed(world.worker("last(3)"), range(5), stateful=False)
    [warning] = world.why(outputs[4])["warnings"]
    assert "selects in:0:2 and 1 more, which the step cannot have used" in warning


def test_a_misspelt_field_on_an_untyped_topic_is_warned_of(world):
    _, outputs = echoed(world.worker("where('y > 0')"), range(3))
    [warning] = world.why(outputs[2])["warnings"]
    assert "names the field y" in warning


def test_the_trigger_is_the_latest_even_when_steps_overlap(world):
    worker = world.worker("last(1)")
    steps = [worker.take(world.produce("in", n), stateful=False) for n in range(100)]
    outputs = [worker.send(step, 0) for step in steps]
    worker.flush(closed=True)
    assert offsets(world.why(outputs[3])) == [3]
    assert offsets(world.impact(("in", 0, 3)), "derived") == [3]


def test_what_cannot_be_judged_is_a_gap(world):
    worker = world.worker("where('x > 0') | between(1, time='ts')")
    values = [{"x": "high", "ts": 0}, b"\xff", {"x": 1, "ts": 9}]
    outputs = [worker.echo(value)[1] for value in values]
    timeless = worker.echo({"x": 0})[1]
    worker.flush(closed=True)
    answer = world.why(outputs[2])
    assert (offsets(answer), [gap["ranges"] for gap in answer["gaps"]]) == ([2], [[[0, 1]]])
    assert gap_kinds(world.impact(("in", 0, 0))) == ["undecided"]
    assert "high" not in str(answer)
    answer = world.why(timeless)
    assert offsets(answer) == [0, 1, 2, 3]
    assert "it has no field ts" in answer["gaps"][0]["message"]


@pytest.mark.parametrize("rule", ["last(3)", "between(2, time='ts')", "last(3, per_key=True)"])
def test_a_hole_in_the_journal_is_a_gap_only_where_the_rule_reaches_it(world, rule):
    worker = world.worker(rule)
    echoed(worker, range(10), closed=False)
    worker.losing = True
    echoed(worker, range(10, 13), closed=False)
    worker.losing = False
    sources, outputs = echoed(worker, range(13, 150))
    assert gap_kinds(world.why(outputs[1])) == ["unreadable"]
    assert (offsets(world.why(outputs[2])), world.why(outputs[2])["gaps"]) == ([13, 14, 15], [])
    assert gap_kinds(world.impact(("in", 0, 9))) == ["unreadable"]
    assert world.impact(sources[0])["gaps"] == []


@pytest.mark.parametrize("rule", ["last(3)", "between(2, time='ts')"])
def test_a_crash_is_a_gap_only_where_the_rule_reaches_the_lost_tail(world, rule):
    crashed = world.worker(rule)
    echoed(crashed, range(10), closed=False)
    crashed.losing = True
    echoed(crashed, range(10, 12))
    _, outputs = echoed(world.worker(rule, committed=12), range(12, 20))
    assert gap_kinds(world.why(outputs[0])) == ["lost_tail"]
    assert world.why(outputs[2])["status"] == "complete"
    assert gap_kinds(world.impact(("in", 0, 9))) == ["lost_tail"]


@pytest.mark.parametrize("rule", ["last(3)", "between(2, time='ts')"])
def test_what_was_read_before_capture_began_is_a_gap(world, rule):
    for ts in range(5):
        world.produce("in", {"ts": ts})
    _, outputs = echoed(world.worker(rule, committed=5), range(5, 10))
    assert gap_kinds(world.why(outputs[1])) == ["unjournaled"]
    assert world.why(outputs[2])["status"] == "complete"


def test_an_expired_journal_is_a_gap_only_where_the_rule_reaches_it(world):
    worker = world.worker("last(3)")
    echoed(worker, range(10), closed=False)
    kept_from = world.batches
    _, outputs = echoed(worker, range(10, 20))
    world.index.expire({0: kept_from})
    assert gap_kinds(world.why(outputs[1])) == ["expired"]
    assert world.why(outputs[2])["status"] == "complete"


@pytest.mark.parametrize(
    ("lateness", "ahead", "gaps"), [(None, False, ["expired"]), (None, True, []), (5, False, [])]
)
def test_expired_records_may_have_been_late_unless_known_not_to_be(world, lateness, ahead, gaps):
    _, outputs = echoed(world.worker(f"between(2, time='ts', lateness={lateness})"), range(600))
    if ahead:
        world.convert_ahead()
    world.starts["in", 0] = 300
    answer = world.why(outputs[-1])
    assert (offsets(answer), gap_kinds(answer)) == ([597, 598, 599], gaps)


def test_counting_across_workers_that_ran_side_by_side_is_a_gap(world):
    workers = [world.worker("last(3)", assigned=()) for _ in range(2)]
    world.generation += 1
    for partition, worker in enumerate(workers):
        worker.assign({("in", partition): 0})
        worker.take(world.produce("in", 0, partition=partition))
    for worker in workers:
        worker.flush(closed=True)
    heir = world.worker("last(3)", assigned=(("in", 0), ("in", 1)), committed=1)
    _, outputs = echoed(heir, range(3))
    assert gap_kinds(world.why(outputs[1])) == ["unordered"]
    assert world.why(outputs[2])["gaps"] == []


def test_an_output_is_not_affected_by_what_its_worker_inherits_only_later(world):
    old, new = (world.worker("where('true')", assigned=()) for _ in range(2))
    upstream = world.worker(pes=[PE("split", "agent", ("raw",), ("in",))], assigned=())
    world.generation += 1
    old.assign({("in", 0): 0})
    new.assign({("in", 1): 0})
    upstream.assign({("raw", 0): 0})
    source = world.produce("raw", 0)
    step = upstream.take(source, pe="split", stateful=False)
    inherited = upstream.send(step, 0, topic="in")
    old.take(inherited)
    unrelated = new.take(world.produce("in", 0, partition=1))
    world.generation += 1
    old.assign({})
    before = new.send(unrelated, 0)
    new.assign({("in", 0): 1, ("in", 1): 1})
    _, after = new.echo(0)
    new.take_watermarks()  # or the app's own records on `in` could be from after it stopped
    for worker in (old, new, upstream):
        worker.flush(closed=True)
    assert addresses(world.impact(source), "derived") == {inherited, after}
    assert inherited not in addresses(world.why(before))


def test_history_keeps_its_order_when_the_consumer_group_is_made_again(world):
    world.generation = 7
    echoed(world.worker("between(9, time='ts')"), range(3))
    world.generation = 0
    _, outputs = echoed(world.worker("between(9, time='ts')", committed=3), range(3, 5))
    assert offsets(world.why(outputs[1])) == [0, 1, 2, 3, 4]
    assert offsets(world.why(("out", 0, 1))) == [0, 1]


def test_a_scan_past_the_limit_is_a_gap(world):
    _, outputs = echoed(world.worker("where('x == 1')"), range(700))
    assert len(offsets(world.why(outputs[-1]))) == 350
    world.conversion.limit = 500
    answer = world.why(outputs[-1])
    assert (gap_kinds(answer), offsets(answer)[0]) == (["limit"], 201)
    world.new_conversion(limit=500)
    assert "read 500 records" in world.why(outputs[-1])["gaps"][0]["message"]


@pytest.mark.parametrize(
    ("rule", "ahead"),
    [
        ("where('x == 1').last(10, per_key=True)", False),
        ("between(10, time='ts', lateness=5)", False),
        ("between(10, time='ts')", True),
    ],
)
def test_what_a_query_reads_does_not_grow_with_the_topic(world, rule, ahead, monkeypatch):
    _, outputs = echoed(world.worker(rule), range(12_000))
    if ahead:
        world.convert_ahead()
    world.index.commit()
    pages, read = [], Pages.read

    def noting(self, kind, wanted):
        pages.extend((kind, *page) for page in wanted)
        return read(self, kind, wanted)

    monkeypatch.setattr(Pages, "read", noting)
    world.fetched = 0
    assert len(offsets(world.why(outputs[-1]))) in (10, 11)
    assert world.fetched <= 512
    assert len(set(pages)) <= 10


def test_a_rare_match_does_not_make_each_output_walk_the_same_records(world, monkeypatch):
    sources, _ = echoed(world.worker("where('ts in [0, 300]').last(1)"), range(400))
    walked, items = [], Inputs.items
    monkeypatch.setattr(Inputs, "items", lambda self, row: walked.append(row) or items(self, row))
    assert offsets(world.impact(sources[0]), "derived") == list(range(300))
    assert len(walked) < 10 * 400


def packed(world, binding, rule, values):
    worker = world.worker(rule, bindings=[binding])
    outputs = [worker.echo(value)[1] for value in values]
    worker.flush(closed=True)
    return outputs


def test_an_answer_names_the_elements_and_shows_only_the_fields_that_were_read(world):
    binding = Binding("agent", "in", ("mv", "bp"), mapping=Each("mv") + Each("bp"))
    values = [{"mv": [1, 2, 3], "bp": 120 + n, "name": "secret"} for n in range(2)]
    outputs = packed(world, binding, "where('mv > 1').last(3) | where('bp == 120')", values)
    answer = world.why(outputs[1], values=True)
    [entry] = answer["sources"]
    assert (entry["elements"], entry["fields"]) == ([[0, 2, 3], [1, 1, 2]], ["mv", "bp"])
    [node] = (node for node in answer["nodes"] if node["id"] == "in:0")
    assert node["records"][0]["value"] == {"mv": [1, 2, 3], "bp": 120}
    assert elements(world.why(("in", 0, 1), 3)) == {("in", 0, 1, 3)}


def test_an_element_that_does_not_exist_is_refused(world):
    [output] = packed(world, Binding("agent", "in", mapping=Each("mv")), "last(1)", [{"mv": [1]}])
    with pytest.raises(ProvenanceError, match=r"in:0:0 has no element #1\. Its last is #0"):
        world.impact(("in", 0, 0), 1)
    with pytest.raises(ProvenanceError, match="No agent splits out:0:0"):
        world.why(output, 0)


def test_an_element_made_of_several_records_brings_them_all(world):
    def whole(parts):
        return [{"sum": sum(part["x"] for part in parts)}] if len(parts) == 3 else []

    binding = Binding("agent", "in", mapping=Function("whole", by="id"))
    values = [{"id": n // 3, "x": n} for n in range(300)]
    outputs = packed(world, binding, "last(1)", values)
    assert gap_kinds(world.why(outputs[257])) == ["unconverted"]
    world.new_conversion(functions={"whole": whole})
    answer = world.why(outputs[257])
    assert (offsets(answer), answer["gaps"]) == ([255, 256, 257], [])
    assert offsets(world.impact(("in", 0, 255)), "derived") == [257, 258, 259]


def test_without_a_rule_the_impact_of_an_element_is_that_of_its_record_and_inexact(world):
    worker = world.worker(bindings=[Binding("agent", "in", mapping=Each("mv"))])
    [source, output] = worker.echo({"mv": [1, 2]}, stateful=False)
    worker.flush(closed=True)
    assert world.impact(source)["exact"]
    answer = world.impact(source, 1)
    assert (addresses(answer, "derived"), answer["exact"]) == ({output}, False)


def test_a_rule_is_an_assumption_and_can_be_left_out(world):
    sources, outputs = echoed(world.worker("last(2)"), range(5))
    ruled, observed = world.why(outputs[4]), world.why(outputs[4], rules=False)
    assert [(each["kind"], each["pe"]) for each in ruled["assumptions"]] == [("rule", "agent")]
    assert (offsets(observed), observed["assumptions"]) == ([0, 1, 2, 3, 4], [])
    assert offsets(world.impact(sources[0]), "derived") == [0, 1]
    assert offsets(world.impact(sources[0], rules=False), "derived") == [0, 1, 2, 3, 4]


def test_rules_hide_no_agent_cell_or_gap_of_an_impact(world):
    pes = [
        PE("alert", "agent", ("in",), ("out",), tables=("recent",)),
        PE("profile", "agent", ("in",), tables=("profiles",)),
        PE("store", "agent", ("in",), opaque=(MODEL,)),
    ]
    worker = world.worker(("alert", "in", "last(2)"), ("profile", "in", "last(1)"), pes=pes)
    recorder, sources = worker.recorder, [world.produce("in", n) for n in range(4)]
    for source in sources:
        steps = {pe.name: worker.take(source, pe.name, stateful=False) for pe in pes}
        for pe, table in (("alert", "recent"), ("profile", "profiles")):
            recorder.access(steps[pe], ops.BORROW | ops.MAYBE, recorder.shard(Shard(table)), b'"k"')
        worker.send(steps["alert"], 0)
    worker.flush(closed=True)
    ruled, observed = (world.impact(sources[0], rules=rules) for rules in (True, False))
    assert (offsets(ruled, "derived"), offsets(observed, "derived")) == ([0, 1], [0, 1, 2, 3])
    assert [(cell["table"], cell["live"]) for cell in ruled["cells"]] == [
        ("profiles", True),
        ("recent", True),
    ]
    assert gap_kinds(ruled) == ["opaque_state"]
    assert {node.get("pe") for node in ruled["nodes"]} >= {"alert", "profile", "store"}
    for name in ("cells", "gaps"):
        assert ruled[name] == observed[name]
    assert [node["id"] for node in ruled["nodes"]] == [node["id"] for node in observed["nodes"]]


@pytest.mark.parametrize("between", [0, 600])
def test_a_record_that_was_read_and_is_later_than_the_output_is_warned_of(world, between):
    times = [1010] * (1 + between) + [1000]
    sources, outputs = echoed(world.worker("between(86400, time='ts')"), times)
    answer = world.why(outputs[-1])
    assert offsets(answer) == [between + 1]
    [warning] = answer["warnings"]
    assert f"had read what came of in:0:{between}" in warning
    assert "--no-rules" in warning
    assert offsets(world.why(outputs[-1], rules=False)) == list(range(len(times)))
    assert warning in world.impact(sources[-2])["warnings"]


def test_a_later_record_that_the_step_never_read_is_no_news(world):
    _, outputs = echoed(world.worker("between(9, time='ts')"), [1010, 1000], stateful=False)
    assert world.why(outputs[1])["warnings"] == []
