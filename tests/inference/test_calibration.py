import random
from collections import Counter
from dataclasses import replace

import pytest

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.inference.model.calibration import measure
from provenance_plugin.inference.model.chain import Delay
from provenance_plugin.inference.model.drift import drift
from provenance_plugin.inference.model.operators import BUILT_IN
from tests.inference import bridge, simulator


def measured(pe, draft=None, operator=None, change=lambda outputs: outputs, rate=1):
    """What calibration finds for one PE, and the delays that it really had."""
    description = {**simulator.WORKED_EXAMPLE, "pe": [{"name": "p", "operator": "mean", **pe}]}
    run = simulator.simulate(description, 1, 2000, rate)
    stage = replace(bridge.chain_of(description).last, phase=None, delay=Delay.of({0: 1}))
    outputs = sorted(change(run["p"]))
    found = measure(
        replace(stage, **draft or {}),
        {"readings": bridge.view_of("readings", run["readings"])},
        bridge.view_of("p", outputs),
        BUILT_IN.get(operator),
    )
    times = {each.key: each.stamp for each in run["readings"]} if stage.counted else {}
    true = Delay.of(Counter(each.stamp - times.get(each.key, each.key) for each in outputs))
    return found, true


def assert_delays(found, true):
    assert found.stage.delay.ticks == true.ticks
    assert found.stage.delay.probabilities == pytest.approx(true.probabilities, abs=0.02)


TIMER = {"window": 7, "every": 10, "phase": 8, "delay": {2: 0.5, 3: 0.3, 5: 0.2}}


def test_values_give_the_phase_and_the_delays():
    found, true = measured(TIMER, operator="mean")
    assert (found.stage.phase, found.notes) == (8, [])
    assert_delays(found, true)


def test_values_find_delays_that_are_longer_than_the_period_and_reorder():
    found, true = measured({**TIMER, "delay": {3: 0.5, 16: 0.3, 24: 0.2}}, operator="mean")
    assert found.stage.phase == 8
    assert_delays(found, true)


def test_stamps_alone_keep_a_given_phase():
    found, true = measured(TIMER, {"phase": 8})
    assert (found.stage.phase, found.notes) == (8, [])
    assert_delays(found, true)


def test_stamps_alone_take_the_shortest_delays_and_say_so():
    found, _ = measured(TIMER, rate=5)
    assert (found.stage.phase, found.stage.delay.ticks) == (0, (0, 1, 3))
    assert "10 phases fit" in found.notes[0]


def test_values_correct_a_wrong_phase():
    found, _ = measured(TIMER, {"phase": 0}, "mean")
    assert found.stage.phase == 8
    assert found.notes == ["PE 'p': the values fit phase 8, and not 0."]


def test_a_wrong_operator_is_noticed():
    found, true = measured(TIMER, {"phase": 8}, "sum")
    assert "its operator does not give the values" in found.notes[0]
    assert_delays(found, true)


@pytest.mark.parametrize("operator", [None, "mean"])
def test_a_count_trigger(operator):
    pe = {"window": 4, "window_unit": "records", "every": 6, "every_unit": "records", "phase": 4}
    found, true = measured({**pe, "delay": {1: 0.7, 2: 0.3}}, operator=operator, rate=0.5)
    assert found.stage.phase == 4
    assert_delays(found, true)


def test_a_stall_is_a_long_delay_and_a_repeat_is_left_out():
    def disturb(outputs):
        stalled = [each._replace(stamp=outputs[52].stamp) for each in outputs[50:52]]
        return [*outputs[:50], *stalled, *outputs[52:], outputs[150]]

    found, true = measured(TIMER, {"phase": 8}, change=disturb, rate=5)
    assert true.longest > 20
    assert_delays(found, true)
    assert "1 of" in found.notes[0]


def test_a_common_value_on_a_faulty_output_is_not_taken_for_a_long_delay():
    description = simulator.line([(10, 10)], {1: 1})
    ticks, levels = range(0, 1000, 10), [float(n % 2) for n in range(100)]
    outputs = simulator.records("p1", [tick + 11 for tick in ticks], levels)
    outputs[90] = outputs[90]._replace(value=1.0)
    del outputs[85]
    inputs = {"readings": bridge.view_of("readings", simulator.records("readings", ticks, levels))}
    stage = bridge.chain_of(description).last
    found = measure(replace(stage, phase=0), inputs, bridge.view_of("p1", outputs), BUILT_IN["max"])
    assert found.stage.delay.ticks == (1,)


@pytest.mark.parametrize("every", [4, 25])
def test_a_wrong_period_is_refused(every):
    with pytest.raises(ProvenanceError, match=r"PE 'p' made .* 'every'"):
        measured(TIMER, {"every": every})


def test_too_short_a_stretch_is_refused():
    with pytest.raises(ProvenanceError, match="PE 'p' has 5 outputs"):
        measured(TIMER, change=lambda outputs: outputs[:5])


def stamps(delays, rng):
    return [11 * n + rng.choices(list(delays), list(delays.values()))[0] for n in range(100)]


def test_drift_is_noticed_and_chance_is_not():
    last, rng = bridge.chain_of(simulator.WORKED_EXAMPLE).last, random.Random(0)
    assert not any(drift(last, stamps({1: 0.665, 2: 0.335}, rng)) for _ in range(300))
    assert "differ from those of PE 'p3'" in drift(last, stamps({1: 0.3, 2: 0.7}, rng))
    assert "stamps that PE 'p3' cannot give" in drift(last, stamps({1: 0.6, 2: 0.3, 3: 0.1}, rng))
