"""Every stated probability, against a forward run of every possible combination of delays."""

import random
from collections import Counter, defaultdict

import pytest

from provenance_plugin.inference.model import frontier, search, sweep
from provenance_plugin.inference.model.result import Budget, TooMuchWorkError
from provenance_plugin.inference.model.world import Scene
from tests.inference import bridge, simulator

TICKS = 15


def random_chain(rng, counts, branches):
    sources = ["a", "b"] if branches and rng.random() < 0.5 else ["a"]
    names, unread, pes = list(sources), list(sources), []
    length = rng.randint(2, 4)
    for number in range(length):
        inputs = [names[-1]]
        if branches:
            inputs = rng.sample(names, min(len(names), rng.randint(1, 2)))
            inputs += [name for name in unread if name not in inputs and number == length - 1]
        weights = {
            delay: rng.randint(1, 5) for delay in rng.sample(range(4), rng.choice([2, 2, 3]))
        }
        pe = {
            "name": f"p{number}",
            "inputs": [{"from": name, "window": rng.randint(1, 7)} for name in inputs],
            "every": rng.randint(2, 6),
            "delay": {delay: weight / sum(weights.values()) for delay, weight in weights.items()},
        }
        pe["phase"] = rng.randrange(pe["every"])
        for entry in pe["inputs"]:
            if counts in ("anywhere", entry["from"] in sources) and rng.random() < 0.4:
                entry |= {"window": rng.randint(1, 3), "window_unit": "records"}
        if counts in ("anywhere", inputs[0] in sources) and rng.random() < 0.4:
            pe |= {"every": rng.randint(1, 3), "every_unit": "records"}
            pe["phase"] %= pe["every"]
            if counts == "anywhere" and (inputs[0] not in sources or rng.random() < 0.5):
                del pe["phase"]
        unread = [name for name in unread if name not in inputs] + [pe["name"]]
        names.append(pe["name"])
        pes.append(pe)
    return {"source": sources, "output": "out", "tick_ms": 1, "pe": pes}


def small_cases(seed, number, counts=None, branches=False):
    rng = random.Random(seed)
    while number:
        description = random_chain(rng, counts, branches)
        sources = {
            name: simulator.records(name, sorted(rng.choices(range(TICKS), k=rng.randint(1, 9))))
            for name in description["source"]
        }
        truth = simulator.brute_force(description, sources, TICKS, most_runs=600)
        if truth:
            number -= 1
            yield description, sources, truth


def assert_equal(description, chain, inference, graphs):
    total = sum(graphs.values())
    source_sets, used = defaultdict(float), defaultdict(float)
    for graph, weight in graphs.items():
        source_sets[simulator.sources_of(graph, description)] += weight / total
        for node in {edge[:2] for edge in graph} | {edge[3:] for edge in graph}:
            used[node] += weight / total
    stated = {bridge.records_of(chain, spans): chance for spans, chance in inference.source_sets}
    best = pytest.approx(max(graphs.values()) / total, abs=1e-9)
    assert inference.approximations == []
    assert inference.evidence == pytest.approx(total, abs=1e-9)
    assert stated == pytest.approx(source_sets, abs=1e-9)
    assert inference.source_sets[0][1] == pytest.approx(max(source_sets.values()), abs=1e-9)
    assert bridge.chances_of(inference) == pytest.approx(used, abs=1e-9)
    assert inference.graph.probability == best
    assert graphs[bridge.edges_of(chain, inference.graph)] / total == best


def compare(cases, solver):
    seen = Counter()
    for description, sources, truth in cases:
        chain = bridge.chain_of(description)
        views = bridge.views_of(chain, sources)
        for stamp in range(TICKS):
            inference = solver(chain, views, stamp)
            assert (inference is not None) == (stamp in truth), (description, sources, stamp)
            if inference:
                assert_equal(description, chain, inference, truth[stamp])
                seen["ambiguous"] += len(truth[stamp]) > 2
                seen["two triggers"] += len(inference.tuples[chain.last.name][0]) > 1
    return seen


def by_search(chain, views, stamp):
    return search.infer(Scene(chain, views, stamp), stamp)


@pytest.mark.parametrize("branches", [False, True], ids=["line", "several inputs"])
@pytest.mark.parametrize("counts", [None, True], ids=["timers", "counts on sources"])
def test_the_frontier_solver_is_exact(counts, branches):
    seen = compare(small_cases(1, 80, counts, branches), frontier.infer)
    assert seen["ambiguous"] > 20
    assert seen["two triggers"] > 0


def test_the_frontier_solver_is_exact_in_order_of_time(monkeypatch):
    orderings = sweep.orderings
    monkeypatch.setattr(sweep, "orderings", lambda steps: list(orderings(steps))[1:])
    assert compare(small_cases(2, 80, True, True), frontier.infer)["ambiguous"] > 20


@pytest.mark.parametrize("branches", [False, True], ids=["line", "several inputs"])
@pytest.mark.parametrize("counts", [None, "anywhere"], ids=["timers", "counts"])
def test_the_general_solver_is_exact(counts, branches):
    assert compare(small_cases(3, 80, counts, branches), by_search)["ambiguous"] > 20


def test_the_solvers_agree_on_deep_chains_with_many_empty_windows():
    rng, compared = random.Random(4), 0
    for _ in range(60):
        shapes = [(rng.randint(2, 8), rng.randint(2, 5)) for _ in range(4)]
        description = simulator.line(shapes, {0: 0.2, 1: 0.5, 3: 0.3})
        run = simulator.simulate(description, rng.random(), ticks=60, rate=0.2)
        chain = bridge.chain_of(description)
        views = bridge.views_of(chain, run)
        for output in run["p4"][-2:]:
            try:
                scene = Scene(chain, views, output.stamp)
                found = search.candidates(scene, output.stamp, Budget(6000))
            except TooMuchWorkError:
                continue
            graphs = defaultdict(float)
            for candidate in found:
                graph = search.summarise(chain, [candidate]).graph
                graphs[bridge.edges_of(chain, graph)] += candidate.weight
            assert_equal(description, chain, frontier.infer(chain, views, output.stamp), graphs)
            compared += len(graphs) > 4
    assert compared > 20
