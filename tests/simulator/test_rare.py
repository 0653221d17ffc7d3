"""Histories that few seeds draw. If the generator changes, find seeds that draw them again."""

import pytest

from tests.simulator.explore import play

SEEDS = {
    "a zombie's write is the changelog's last": 50122,
    "a global table reaches a partition that no known run has held": 50584,
    "a zombie stops cleanly, long after a worker without capture replaced it": 51647,
    "the start of the journal moves back": 51693,
    "an idle worker joins a deleted group at the old group's last generation": 52712,
    "a live worker shed only the address of a ruled send": 53918,
    "the first worker of a new group sheds every write": 57573,
    "a standby without capture filled the folder": 62729,
    "a timer reads a copy in a worker with no capture and no partition": 66117,
    "only the earlier of two possible holders has a journaled write": 62111,
    "an idle holder keeps its partition for a generation before it loses it": 69038,
    "a standby sheds a copy, and another run takes over its folder": 69210,
    "a rule counts inputs across a deleted group": 68695,
    "only a lost tail has used a folder": 63208,
    "a zombie without a journal has sent many records since the last watermarks": 63681,
    "a worker without capture is the last to have run": 65165,
}


@pytest.mark.parametrize("seed", SEEDS.values(), ids=SEEDS)
def test_no_answer_is_wrong(seed):
    tally = play(seed)
    assert not tally.failed, tally.reports[seed]
