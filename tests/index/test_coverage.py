import random

import pytest

from provenance_plugin.formats.topology import PE
from provenance_plugin.index import coverage
from provenance_plugin.index.coverage import Coverage, clipped, offsets_in, ranges_in
from provenance_plugin.index.rows import ints
from tests.trace.written import Written


@pytest.mark.parametrize("seed", range(20))
def test_the_unaccounted_offsets_are_those_that_no_send_has(seed):
    rng, found, sent = random.Random(seed), Coverage(), set()
    for _ in range(30):
        first = rng.randrange(200)
        offsets = {first + n for n in range(rng.randint(1, 9)) if not n or rng.random() < 0.8}
        found, sent = found.with_sends(ranges_in(ints(offsets))), sent | offsets
        assert (
            set(offsets_in(clipped(found.unaccounted, 0, 250)).tolist()) == set(range(250)) - sent
        )
    assert Coverage.from_json(found.to_json()).unaccounted.tolist() == found.unaccounted.tolist()


def test_acks_of_a_past_epoch_do_not_take_in_the_offsets_between_them():
    found = Coverage().with_acks(0, 0, 3).with_acks(4, 3, 50).with_acks(4, 70, 900)
    found = Coverage.from_json(found.with_acks(0, 900, 905).with_acks(0, 905, 907).to_json())
    assert {epoch: ranges.tolist() for epoch, ranges in found.acked.items()} == {
        0: [[0, 3], [900, 907]],
        4: [[3, 900]],
    }


def test_a_topic_that_others_write_too_keeps_few_ranges_and_loses_no_offset(monkeypatch):
    monkeypatch.setattr(coverage, "MAX_RANGES", 8)
    history, rng, foreign = Written(PE("pe", "agent", ("in",), ("out",))), random.Random(1), set()
    for _ in range(500):
        if rng.random() < 0.3:
            foreign.add(history.records.append("out", 0).offset)
        else:
            history.send(history.take("pe"))
        if rng.random() < 0.1:
            history.seal()
    history.seal()
    index = history._index.reader
    log = index.catalog.log("out", "t1", 0)
    assert len(index.coverage(log).unaccounted) <= 8
    assert set(offsets_in(index.unaccounted(log, 0, 500)).tolist()) == foreign
