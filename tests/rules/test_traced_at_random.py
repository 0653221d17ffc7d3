"""Random rules through the real recorder, index and tracer, against the brute-force evaluator."""

import random
from collections import defaultdict

import pytest

from provenance_plugin.index import sorting
from provenance_plugin.rules.apply import cache, history, reader, search
from provenance_plugin.rules.elements import Binding, Each
from tests.rules.oracle import TESTS, as_text, brute, random_output, random_rule, random_stream
from tests.rules.world import World, addresses, elements


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """So that a short history has as many edges between blocks and pages as a long one."""
    for module in (cache, history, reader, search):
        monkeypatch.setattr(module, "BLOCK", 4)
    monkeypatch.setattr(sorting, "PAGE_ROWS", 8)
    monkeypatch.setattr(search, "_FIRST_STRIDE", 3)


def random_cases(rng):
    guards = rng.choice([[None], [None], [None], ["x > 4", None], ["x > 4", "not (2 <= x < 7)"]])
    return [(random_rule(rng, rng.choice([0, 1, 2, 3])), when) for when in guards]


def deploy(world, cases, **options):
    return world.worker(*(("agent", "in", as_text(r), when) for r, when in cases), **options)


def causes_of(cases, past, output, trigger):
    rules = [rule for rule, when in cases if when is None or TESTS[when](output)]
    return [e for rule in rules for e in brute(rule, past, output)] if rules else [trigger]


def live(rng, world):
    """Two partitions, restarts with other rules, and inputs processed twice. Gives each output's
    true sources."""
    stream = random_stream(rng, 50)
    for e in stream:
        e["at"] = world.produce(
            "in", e | {"key": None}, e["key"], int(e["key"] == b"k0"), e["stamp"]
        )
    truth, past, position = {}, [], 0
    while position < len(stream):
        cases, committed = random_cases(rng), defaultdict(int)
        for e in stream[:position]:
            committed[e["at"][:2]] += 1
        worker = deploy(world, cases, assigned=())
        world.generation += 1
        worker.assign({("in", p): committed["in", p] for p in (0, 1)})
        end = position + rng.choice([10, 25, 50])
        for e in stream[position:end]:
            past.append(dict(e))
            step = worker.take(e["at"], stateful=False)
            for _ in range(rng.choice([0, 1, 1, 2])):
                output = random_output(rng, e)
                value = {"ts": output["ts"], "x": output["x"]}
                sent = worker.send(step, value, b"other", stamp=output["stamp"])
                truth[sent] = {cause["at"] for cause in causes_of(cases, past, output, e)}
            if rng.random() < 0.2:
                worker.flush()
        worker.flush(closed=True)
        position = end - rng.choice([0, 0, 3]) * (end < len(stream))
    return stream, truth


@pytest.mark.parametrize("seed", range(30))
def test_why_and_impact_agree_with_brute_force_in_both_kinds_of_conversion(seed):
    rng, world = random.Random(seed), World()
    stream, truth = live(rng, world)
    asked = [("why", output) for output in rng.sample(sorted(truth), 15)]
    asked += [("impact", e["at"]) for e in rng.sample(stream, 5)]
    reactive = [world.ask(kind, address) for kind, address in asked]
    for (kind, address), answer in zip(asked, reactive, strict=True):
        assert (answer["status"], answer["exact"]) == ("complete", True), answer["gaps"]
        if kind == "why":
            assert addresses(answer) == truth[address]
        else:
            assert addresses(answer, "derived") == {o for o in truth if address in truth[o]}
    world.new_conversion()
    world.convert_ahead()
    assert [world.ask(kind, address) for kind, address in asked] == reactive


@pytest.mark.parametrize("seed", range(10))
def test_a_keyed_history_follows_its_partition_from_worker_to_worker(seed):
    rng, world = random.Random(seed), World()
    rule = ("then", ("last", True, 12), random_rule(rng, 0))
    workers = [deploy(world, [(rule, None)], assigned=()) for _ in range(3)]
    stream = random_stream(rng, 60)
    truth, owners = {}, {}
    for n, e in enumerate(stream):
        if n % 10 == 0:
            world.generation += 1
            owners = {partition: rng.choice(workers) for partition in range(3)}
            for worker in workers:
                mine = [("in", p) for p in owners if owners[p] is worker]
                worker.assign({tp: len(world.logs[tp]) for tp in mine})
        partition = int(e["key"][1:])
        e["at"] = world.produce("in", e | {"key": None}, e["key"], partition, e["stamp"])
        output, worker = random_output(rng, e), owners[partition]
        value = {"ts": output["ts"]}
        sent = worker.send(worker.take(e["at"], stateful=False), value, stamp=output["stamp"])
        truth[sent] = {cause["at"] for cause in brute(rule, stream[: n + 1], output)}
    for worker in workers:
        worker.flush(closed=True)
    for output in rng.sample(sorted(truth), 20):
        answer = world.why(output)
        assert (addresses(answer), answer["gaps"]) == (truth[output], [])
    for e in rng.sample(stream, 8):
        answer = world.impact(e["at"])
        assert addresses(answer, "derived") == {o for o in truth if e["at"] in truth[o]}
        assert not answer["gaps"]


@pytest.mark.parametrize("seed", range(12))
def test_elements_are_selected_alike_however_they_are_packed(seed):
    rng = random.Random(seed)
    rule = random_rule(rng, 2, clocks=["ts"])
    signal = [{"n": n, "key": b"k", "ts": n, "x": rng.randrange(10)} for n in range(40)]
    truth = {n: {e["n"] for e in brute(rule, signal[: n + 1], signal[n])} for n in range(0, 40, 3)}
    binding = Binding("agent", "in", mapping=Each("x", "ts", 1))
    for sizes in ([1], [5], [1, 2, 3, 7]):
        world = World()
        worker = world.worker(as_text(rule), bindings=[binding])
        sample_at, outputs = {}, {}
        while (start := len(sample_at)) < len(signal):
            packet = signal[start : start + rng.choice(sizes)]
            source = world.produce("in", {"ts": start, "x": [e["x"] for e in packet]})
            step = worker.take(source)
            for index, e in enumerate(packet):
                sample_at[(*source, index)] = e["n"]
                if e["n"] in truth:
                    outputs[worker.send(step, {"ts": e["ts"]}, cursor=index)] = e["n"]
        worker.flush(closed=True)
        for output, n in outputs.items():
            answer = world.why(output)
            assert {sample_at[element] for element in elements(answer)} == truth[n]
            assert (answer["exact"], answer["warnings"]) == (True, [])
        for *source, index in rng.sample(sorted(sample_at), 4):
            answer, sample = world.impact(source, index), sample_at[(*source, index)]
            derived = {outputs[output] for output in addresses(answer, "derived")}
            assert (derived, answer["exact"]) == ({n for n in truth if sample in truth[n]}, True)
