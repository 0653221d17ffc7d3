import random

import pytest

from agents.ecg_signal import LOOK_AHEAD, WARM_UP, detect, judge
from provenance_plugin.demo import patients
from tests.ecg.signals import HZ, beats_of, matches, packed, recording


@pytest.mark.parametrize("name", ["100", "208"])
def test_the_detector_finds_the_published_beats(name):
    samples, published = recording(name)
    found = [beat["ts"] for beat in beats_of(packed(samples, [HZ]))]
    matched = matches(found, published)
    print(f"{name}: {matched} matched, of {len(published)} published and {len(found)} found")
    assert matched / len(published) >= 0.97  # sensitivity
    assert matched / len(found) >= 0.97  # positive predictivity


@pytest.mark.parametrize("hz", [100, 128, 360, 1000, 2000])
def test_the_detector_finds_planted_beats_at_any_rate(hz):
    planted = [3.0, 3.8, 4.3, 5.5, 6.3, 9.0]
    found = [b["ts"] for b in beats_of(packed(patients.waveform(planted, 10, hz, 1), [hz], hz=hz))]
    assert len(found) == matches(found, planted, 0.03) == len(planted)


def noisy_signal():
    chance = random.Random(3)
    clean = patients.waveform([0.7 * n for n in range(1, 20)], 14, HZ, 2)
    return [sample + round(chance.gauss(0, 300)) for sample in clean]


def test_packing_changes_nothing():
    samples = noisy_signal()
    whole = beats_of(packed(samples, [len(samples)]))
    assert len(whole) > 10
    for sizes in ([1], [5], [0, 3, 700, 41, 1, 250]):
        assert beats_of(packed(samples, sizes)) == whole


def test_a_beat_depends_on_its_window_alone():
    samples, before, after = noisy_signal(), int(WARM_UP * HZ), int(LOOK_AHEAD * HZ)
    whole = {round(b["ts"] * HZ): b["energy"] for b in beats_of(packed(samples, [HZ]))}
    for at in range(before, len(samples) - after):
        alone = beats_of(packed(samples[at - before : at + after + 1], [len(samples)]))
        assert [beat["energy"] for beat in alone] == ([whole[at]] if at in whole else [])


def test_a_break_in_time_starts_afresh():
    samples = noisy_signal()
    first, second = list(packed(samples, [90])), list(packed(samples, [90], start=100))
    assert beats_of(first + second) == beats_of(first) + beats_of(second)


def test_a_flat_line_or_a_senseless_rate_gives_no_beats():
    assert beats_of(packed([500] * 5000, [HZ])) == []
    assert detect(None, {"ts": 0, "hz": 1e9, "microvolts": [1]}) == (None, [])


@pytest.mark.parametrize(
    ("intervals", "verdict"),
    [
        ([0.8] * 8, ("NORMAL", 75)),
        ([0.5] * 8, ("FAST", 120)),
        ([1.5] * 8, ("SLOW", 40)),
        ([0.8] * 6 + [0.5, 1.1], ("IRREGULAR", 75)),
    ],
)
def test_rhythms(intervals, verdict):
    assert judge(intervals) == verdict
