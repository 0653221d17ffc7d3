"""Accuracy, honesty and scale, against the simulator."""

import itertools
import json
import math
import random
from collections import defaultdict
from statistics import mean

import numpy as np
import pytest

from benchmarks.inference import wide_chain
from provenance_plugin.errors import ProvenanceError
from provenance_plugin.inference.model import search, sweep
from provenance_plugin.inference.model.answer import inferred_answer
from provenance_plugin.inference.model.engine import Engine
from provenance_plugin.inference.model.prediction import predict
from provenance_plugin.inference.model.views import Output, TopicView
from tests.inference import bridge, simulator
from tests.inference.simulator import CASES, line


def claims(description, run):
    """(stated, right) for each output's graph, and for its source set."""
    chain = bridge.chain_of(description)
    graphs, source_sets = [], []
    for truth, inference in bridge.inferences(description, run):
        true = simulator.edges(truth)
        sources = simulator.sources_of(true, description)
        chances = bridge.chances_of(inference)
        certain = {node for node, chance in chances.items() if chance > 1 - 1e-9}
        assert {node for node in certain if node[0] == "readings"} <= sources <= chances.keys()
        chosen, stated = inference.source_sets[0]
        graphs.append(
            (inference.graph.probability, bridge.edges_of(chain, inference.graph) == true)
        )
        source_sets.append((stated, bridge.records_of(chain, chosen) == sources))
    return graphs, source_sets


def assert_calibrated(pairs):
    thirds = defaultdict(list)
    for stated, right in pairs:
        thirds[int(round(stated, 9) * 3)].append((stated, right))
    for members in thirds.values():
        # Neighbouring outputs share firings, which at most doubles the variance.
        deviation = math.sqrt(2 * sum(max(p * (1 - p), 0) for p, _ in members))
        assert abs(sum(right - p for p, right in members)) <= 3 * deviation + 1e-6


def counted(description, *changes):
    return {**description, "pe": [pe | c for pe, c in zip(description["pe"], changes, strict=True)]}


BY_COUNT = {"window": 3, "window_unit": "records", "every": 2, "every_unit": "records"}


@pytest.mark.parametrize(
    ("description", "rate"),
    [(CASES[2], 1), (CASES[5], 0.15), (counted(CASES[1], {}, BY_COUNT, {}), 0.5)],
    ids=["dense", "sparse", "counted"],
)
def test_stated_probabilities_are_calibrated(description, rate):
    for pairs in claims(description, simulator.simulate(description, 1, 6000, rate)):
        assert 0.3 < mean(right for _, right in pairs) < 1
        assert_calibrated(pairs)


@pytest.mark.parametrize("case", [3, 4])
def test_aligned_windows_are_always_right(case):
    graphs, _ = claims(CASES[case], simulator.simulate(CASES[case], 1, 1500))
    assert set(graphs) == {(1, True)}


@pytest.mark.parametrize(("case", "percent"), [(1, 77.2), (2, 60.1), (3, 100), (4, 100), (5, 68.2)])
def test_predictions_for_the_five_cases(case, percent):
    prediction = predict(bridge.chain_of(CASES[case]), seconds=300)
    assert round(100 * prediction.accuracy, 1) == percent
    assert prediction.margin == 0
    assert (prediction.cause is None) == (percent == 100)


def test_prediction_blames_the_pe_whose_delay_straddles_a_window():
    description = line([(5, 5), (10, 10), (7, 7), (70, 70)], {1: 0.6, 2: 0.4})
    description["pe"][2]["delay"] = {1: 1}
    prediction = predict(bridge.chain_of(description), seconds=300)
    assert prediction.cause == "p2"
    assert [pe.share for pe in prediction.pes] == [0, 1, 0, 0]
    assert prediction.accuracy == pytest.approx(0.6)
    assert prediction.pes[1].accuracy_if_steady == 1


@pytest.mark.parametrize(
    ("description", "rate"),
    [(CASES[1], 0.1), (counted(line([(5, 5), (8, 8)], {1: 0.5, 4: 0.5}), BY_COUNT, {}), 0.4)],
    ids=["sparse", "counted"],
)
def test_prediction_at_a_given_rate(description, rate, monkeypatch):
    monkeypatch.setattr("provenance_plugin.inference.model.prediction.MOST_OUTPUTS", 300)
    prediction = predict(bridge.chain_of(description), rate, seconds=300)
    # Many runs, because a count trigger keeps one phase for a whole run.
    runs = (simulator.simulate(description, seed, 300, rate) for seed in range(40))
    graphs = [pair for run in runs for pair in claims(description, run)[0]]
    assert 0 < prediction.margin < 0.04
    assert prediction.accuracy == pytest.approx(mean(right for _, right in graphs), abs=0.06)


def test_a_chain_that_counts_needs_a_rate():
    with pytest.raises(ProvenanceError, match="--rate"):
        predict(bridge.chain_of(counted(CASES[1], BY_COUNT, {}, {})))


def test_ten_pes_with_2000_tuples_to_a_window_are_exact_and_small():
    chain = bridge.chain_of(wide_chain(10, 2000, 5))
    ticks = np.arange(600_000)
    views = {"readings": TopicView.of("readings", ticks[(ticks < 400_000) | (ticks > 500_000)])}
    output = Output(chain.last.triggers(599_000, 600_000)[0] + 1)
    answer = inferred_answer(chain, views, output, Engine(chain, views).infer(output))
    assert answer["approximations"] == []
    assert sum(run["count"] for run in answer["tuples"]) > 50_000
    assert -10_000 < answer["graph"]["log10_probability"] < -1000
    assert answer["probability"] > 0.1
    assert len(json.dumps(answer, allow_nan=False)) < 20_000


def test_hundreds_of_empty_windows_stay_exact():
    description = line([(5, 5), (8, 8), (11, 11), (8000, 8000)], {1: 0.6, 2: 0.4})
    run = simulator.simulate(description, 3, 16_100, 0.1)
    truth, inference = list(bridge.inferences(description, run))[-1]
    true = {edge[:2] for edge in simulator.edges(truth)}
    doubtful = {node: p for node, p in bridge.chances_of(inference).items() if p < 1 - 1e-9}
    assert inference.approximations == []
    assert len(doubtful) > 100
    assert_calibrated([(p, node in true) for node, p in doubtful.items() if node[0] != "readings"])


def test_a_thinned_frontier_says_so_and_stays_close(monkeypatch):
    chain = bridge.chain_of(line([(3, 2), (3, 2), (5, 3), (9, 20)], dict.fromkeys(range(8), 1 / 8)))
    engine = Engine(chain, {"readings": TopicView.of("readings", range(100))})
    exact = engine.infer(Output(81))
    monkeypatch.setattr(sweep, "EXACT_WORK", 0)
    thinned = engine.infer(Output(81))
    assert not any("source sets" in note or "estimate" in note for note in exact.approximations)
    assert len(thinned.approximations) == 3
    assert bridge.chances_of(thinned) == pytest.approx(bridge.chances_of(exact), abs=0.15)
    true_chances = dict(exact.source_sets)
    assert all(p <= true_chances.get(spans, 1) + 1e-9 for spans, p in thinned.source_sets)


def test_sampling_says_so_and_stays_close(monkeypatch):
    description = counted(CASES[2], {}, BY_COUNT, BY_COUNT)
    run = simulator.simulate(description, 1, 300)
    engine = bridge.engine_of(bridge.chain_of(description), run)
    output = Output(run["p3"][-2].stamp)
    exact = engine.infer(output)
    assert exact.approximations == []
    for steps in (0, 600):  # without and with the phases settled exactly
        monkeypatch.setattr(search, "EXACT_STEPS", steps)
        monkeypatch.setattr(search, "MOST_SAMPLES", 1000)
        sampled = engine.infer(output)
        assert "sampled runs" in sampled.approximations[0]
        assert sampled.evidence == pytest.approx(exact.evidence, rel=0.15)
        assert bridge.chances_of(sampled) == pytest.approx(bridge.chances_of(exact), abs=0.06)


def test_a_cone_past_the_limit_is_refused():
    chain = bridge.chain_of(line([(1, 1), (10**11, 5)], {1: 0.5, 2: 0.5}))
    with pytest.raises(ProvenanceError, match="Too many tuples of 'p1'"):
        Engine(chain, {"readings": TopicView.of("readings", [1])}).infer(Output(11))


def test_the_simulator_s_delays_have_the_stated_distribution():
    run = simulator.simulate(CASES[2], random.Random(0).random(), 20_000)
    delays = sorted(each.stamp - each.key for each in run["p1"])
    shares = [len(list(group)) / len(delays) for _, group in itertools.groupby(delays)]
    assert shares == pytest.approx([3 / 8, 3 / 8, 1 / 4], abs=0.025)
