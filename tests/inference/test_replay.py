import math
import random
from collections import defaultdict
from statistics import mean

import numpy as np
import pytest

from provenance_plugin.inference.model import search
from provenance_plugin.inference.model.engine import Engine
from provenance_plugin.inference.model.operators import BUILT_IN, same_value
from provenance_plugin.inference.model.replay import NoSurvivorError
from provenance_plugin.inference.model.views import Output
from tests.inference import bridge, simulator
from tests.inference.simulator import CASES, WORKED_EXAMPLE, with_operators


@pytest.mark.parametrize(("case", "least"), [(1, 0.98), (2, 0.97), (5, 0.85)])
def test_replay_recovers_the_source_set_and_keeps_the_truth(case, least):
    description = with_operators(CASES[case])
    chain, right = bridge.chain_of(description), []
    for truth, inference in bridge.inferences(
        description, simulator.simulate(description, 0, 4000)
    ):
        true = simulator.sources_of(simulator.edges(truth), description)
        offered = [bridge.records_of(chain, spans) for spans, _ in inference.source_sets]
        assert true in offered
        assert inference.warnings == []
        right.append(offered[0] == true)
    assert mean(right) >= least


def test_neighbours_and_silences_give_the_exact_posterior():
    """Few distinct values and sparse data, so that the evidence settles little."""
    description = with_operators(
        simulator.line([(3, 3), (4, 4), (5, 5)], {0: 0.3, 2: 0.7}), ("sum", "extremes", "range")
    )
    description["pe"][2]["delay"] = {1: 1}
    chain, rng, moved, silences = bridge.chain_of(description), random.Random(0), 0, 0
    for _ in range(60):
        ticks = sorted(rng.choices(range(18), k=4))
        sources = {"readings": simulator.records("readings", ticks, rng.choices([0, 1], k=4))}
        outputs = [
            Output(t.stamp, t.value) for t in simulator.run(description, sources, 21, rng)["p3"]
        ]
        for output in outputs:
            graphs = defaultdict(float)
            for chance, firings in simulator.every_run(description, sources, 21):
                seen = [f for f in firings if outputs[0].tick <= f.stamp + 1 <= outputs[-1].tick]
                if [Output(f.stamp + 1, f.value) for f in seen] == outputs:
                    graphs[simulator.edges(seen[outputs.index(output)])] += chance
            expected = sorted((w / sum(graphs.values()) for w in graphs.values()), reverse=True)
            inference = bridge.engine_of(chain, sources).infer(output, outputs)
            assert inference.survivors == pytest.approx(expected, abs=1e-9)
            alone = bridge.engine_of(chain, sources).infer(output)
            moved += alone.survivors != pytest.approx(expected)
            silences += inference.neighbours >= len(outputs)
    assert moved > 10
    assert silences > 5


def example(names):
    description = with_operators(WORKED_EXAMPLE, names)
    values = [float(tick * tick % 17) for tick in range(100)]
    sources = {"readings": simulator.records("readings", range(100), values)}
    return bridge.chain_of(description), sources, [mean(values[t - 5 : t]) for t in (25, 30, 35)]


def test_one_survivor():
    chain, sources, (a, b, c) = example(("mean", "mean", "mean"))
    inference = bridge.engine_of(chain, sources).infer(Output(46, (a + (b + c) / 2) / 2))
    assert inference.survivors == [1]
    assert inference.graph.reads("p2", 40) == (
        (30, 35),
    )  # the option that timing finds less likely


def test_several_survivors_keep_their_probabilities():
    chain, sources, means = example(("mean", "extremes", "range"))
    inference = bridge.engine_of(chain, sources).infer(Output(46, max(means) - min(means)))
    assert inference.survivors == pytest.approx([0.665, 0.335])


def test_a_small_difference_of_large_numbers_survives_another_order_of_adding():
    chain, _, _ = example(("mean", "extremes", "range"))
    values = [1e9 + tick * tick % 17 / 10 for tick in range(100)]
    sources = {"readings": simulator.records("readings", range(100), values)}
    means = [sum(value / 5 for value in values[t - 5 : t]) for t in (25, 30, 35)]
    exact = [math.fsum(values[t - 5 : t]) / 5 for t in (25, 30, 35)]
    assert max(means) - min(means) != pytest.approx(max(exact) - min(exact), rel=1e-9)
    assert bridge.engine_of(chain, sources).infer(Output(46, max(means) - min(means))).survivors


def test_no_survivor_is_reported_and_not_guessed():
    chain, sources, _ = example(("mean", "extremes", "range"))
    with pytest.raises(NoSurvivorError, match=r"Its value is 1234\.5, and replaying"):
        bridge.engine_of(chain, sources).infer(Output(46, 1234.5))


def test_a_neighbour_that_does_not_fit_is_left_out_with_a_warning():
    chain, sources, means = example(("mean", "extremes", "range"))
    output = Output(46, max(means) - min(means))
    inference = bridge.engine_of(chain, sources).infer(output, [Output(56, -1), output])
    assert inference.neighbours == 0
    assert "cannot make 1 of the neighbouring outputs" in inference.warnings[0]


def test_an_operator_that_raises_rules_out_only_that_candidate():
    chain, sources, (a, b, c) = example(("mean", "mean", "sum"))
    operators = bridge.operators_of(chain)
    operators["p2"] = lambda values: 1 / 0 if values == pytest.approx([a, b]) else sum(values)
    engine = Engine(chain, bridge.views_of(chain, sources), operators)
    assert engine.infer(Output(46, a + b + c)).survivors == [1]
    with pytest.raises(NoSurvivorError, match="PE 'p2' raised ZeroDivisionError"):
        engine.infer(Output(46, -1))


def test_too_many_candidates_fall_back_on_timing_and_say_so(monkeypatch):
    monkeypatch.setattr(search, "EXACT_STEPS", 10)
    chain, sources, _ = example(("mean", "extremes", "range"))
    inference = bridge.engine_of(chain, sources).infer(Output(46, 0))
    assert (inference.survivors, inference.graph.probability) == ([], pytest.approx(0.665))
    assert "too many candidates" in inference.warnings[0]


def test_replay_settles_an_unknown_count_phase():
    description = with_operators(CASES[1], ("mean", "mean", "mean"))
    description["pe"][1] |= {"every": 3, "every_unit": "records", "window": 12}
    chain, run = bridge.chain_of(description), simulator.simulate(description, 5, 300)
    for truth, inference in bridge.inferences(description, run):
        assert bridge.edges_of(chain, inference.graph) == simulator.edges(truth)


def test_built_in_operators_pool_their_inputs_and_skip_nulls():
    made = {name: operator([1, None, [2, 7]], [2]) for name, operator in BUILT_IN.items()}
    assert made == {
        "mean": 3, "sum": 12, "min": 1, "max": 7, "extremes": (1, 7), "range": 6, "count": 4,
    }  # fmt: skip


def test_values_match_up_to_rounding_and_tolerance():
    assert same_value(math.fsum([0.1] * 10), sum([0.1] * 10), 0)
    assert not same_value(1.04, 1.0, 0)
    assert same_value((1.04, 2), [1.0, 2], 0.05)
    assert same_value({"low": 1}, {"low": 1.0, "day": "Monday"}, 0)
    assert not same_value(1, None, 0)
    assert not same_value(1.0, 10**400, 0)
    assert same_value(np.array([1, 2]), [1, 2], 0)
