"""A quick share of the seeds. `python -m tests.simulator` plays as many as you like."""

import pytest

from tests.simulator.examiner import Examiner
from tests.simulator.explore import KINDS, explore
from tests.simulator.history import ResetHistory

ANSWERED = ("exact", "complete")


@pytest.fixture(scope="module")
def tally():
    tally = explore(range(120))
    print(tally)
    return tally


def test_no_answer_is_wrong(tally):
    assert not tally.failed, f"{tally}\n\n{min(tally.reports.values(), key=len)}"


# Answering `partial` or `doubtful` to everything is never wrong, so the answers are counted too.


@pytest.mark.parametrize("kind", KINDS)
def test_restarts_and_rebalances_leave_every_answer_complete(tally, kind):
    assert tally.share("calm", kind, True, grades=ANSWERED) == 1
    assert tally.share("calm", kind, True, grades=["exact"]) > 0.5


@pytest.mark.parametrize("kind", KINDS)
def test_faults_that_lose_nothing_leave_answers_complete(tally, kind):
    assert tally.share("harmless", kind, True, grades=ANSWERED) > 0.9
    assert tally.share("harmless", kind, True, grades=["exact"]) > 0.5


@pytest.mark.parametrize(
    ("kind", "answered"), [("why", 0.75), ("why --table", 0.5), ("impact", 0.9)]
)
def test_most_answers_are_complete_after_crashes(tally, kind, answered):
    assert tally.share("lossy", kind, True, grades=ANSWERED) > answered
    assert tally.share("lossy", kind, True, grades=["exact"]) > 0.35
    assert tally.width("lossy", kind, True) < 2


@pytest.mark.parametrize("kind", KINDS)
def test_what_cannot_be_read_makes_some_answers_partial_and_not_all(tally, kind):
    assert tally.share("blind", kind, True, grades=["partial"]) > 0.05
    assert tally.share("blind", kind, True, grades=["exact"]) > 0.2


def test_most_impacts_are_complete_while_workers_run(tally):
    assert tally.share("calm", "impact", False, grades=ANSWERED) > 0.9
    assert tally.share("lossy", "impact", False, grades=ANSWERED) > 0.6


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(1088396, id="an unknown worker reads a record again after a group's reset"),
        pytest.param(1091945, id="a step that began in a shed batch changes a variable after it"),
        pytest.param(1093128, id="a journal from before a group's reset arrives after it"),
        pytest.param(1095335, id="a rule's history lies in the journal of a live run that is late"),
        pytest.param(1115710, id="a late generation from before a reset could follow the new one"),
        pytest.param(1121024, id="the only live worker has not recovered since an unknown one ran"),
    ],
)
def test_a_rare_history(seed):
    tally = explore([seed])
    assert not tally.failed, tally.reports[seed]


@pytest.mark.parametrize(
    ("seed", "kind", "record"),
    [
        pytest.param(747, "impact", "s1:2:1", id="an unknown worker's variable reaches a folder"),
        pytest.param(964, "impact", "up0-out:1:4", id="a rule goes on in a run that came before"),
        pytest.param(1902, "impact", "s1:2:5", id="a late generation hides an unknown worker"),
        pytest.param(4958, "why", "up1-out:0:3", id="a rule began in a run that seems later"),
    ],
)
def test_a_rare_history_of_resets(seed, kind, record):
    examiner = Examiner(ResetHistory(seed).played()).catch_up()
    [fact] = (each for each in examiner.oracle.records if each.label == record)
    result = getattr(examiner, kind)(fact)
    assert not result.verdict.faults, result
