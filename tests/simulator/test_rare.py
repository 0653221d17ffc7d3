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
}


@pytest.mark.parametrize("seed", SEEDS.values(), ids=SEEDS)
def test_no_answer_is_wrong(seed):
    tally = play(seed)
    assert not tally.failed, tally.reports[seed]
