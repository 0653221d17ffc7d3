"""A selection's answer against those of its records, which are each held to the truth."""

import random

import pytest

from tests.capture.masks import addresses
from tests.simulator.examiner import Examiner
from tests.simulator.history import History


def asked(seed, kind):
    """A few records at the end of a history: their answers, and that of all of them together."""
    history, rng = History(seed, None), random.Random(seed)
    for _ in history.play():
        pass
    examiner = Examiner(history.world).catch_up()
    method = getattr(examiner, kind)
    targets = examiner.questions()[method] if examiner.knows_every_app() else []
    records = rng.sample(targets, min(len(targets), rng.randint(2, 5)))
    results = [method(record, graph="none") for record in records]
    if not results or any(result.answer["error"] for result in results):
        return [], None
    listed = [":".join(map(str, record.address)) for record in records]
    return [r.answer for r in results], examiner.answer(kind, None, records=listed, graph="none")


def united(answers, field):
    return set().union(*(addresses(answer, field) for answer in answers))


def live_cells(*answers):
    cells = (cell for answer in answers for cell in answer["cells"] if cell["live"])
    return {(cell["app"], cell["table"], str(cell["key"])) for cell in cells}


@pytest.mark.parametrize("first", range(0, 160, 40))
def test_the_impact_of_a_selection_is_the_union_of_its_records_impacts(first):
    compared = 0
    for seed in range(first, first + 40):
        singles, together = asked(seed, "impact")
        if not singles:
            continue
        if together["status"] == "complete":
            assert addresses(together) >= united(singles, "derived"), seed
        sure = set().union(*(addresses(a) - addresses(a, "doubtful") for a in singles))
        assert addresses(together) - addresses(together, "doubtful") == sure, seed
        if all(answer["exact"] for answer in singles) and together["exact"]:
            compared += 1
            assert addresses(together) == united(singles, "derived"), seed
            assert live_cells(together) == live_cells(*singles), seed
        is_lossless = not any(a["gaps"] or a["doubtful"] for a in singles) and all(
            each["kind"] == "no_reset" for a in singles for each in a["assumptions"]
        )
        assert not is_lossless or addresses(together) == united(singles, "derived"), seed
    assert compared > 3


def test_the_causes_of_a_selection_are_the_union_of_its_records_causes():
    for seed in range(200, 260):
        singles, together = asked(seed, "why")
        if singles:
            assert addresses(together) == united(singles, "sources"), seed
            assert bool(together["gaps"]) == any(answer["gaps"] for answer in singles), seed
