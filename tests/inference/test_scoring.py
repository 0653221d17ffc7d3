"""The yardsticks of the benchmark and of the demo."""

import pytest

from benchmarks.inference import literal_graph
from provenance_plugin.demo.river_infer import Score, score
from provenance_plugin.formats.address import Address
from tests.inference.simulator import CASES, WORKED_EXAMPLE, Tuple


@pytest.mark.parametrize(
    ("description", "trigger", "best", "reads"),
    [
        (WORKED_EXAMPLE, 44, 0.665, {(32, 25), (32, 30), (40, 35)}),
        (CASES[1], 66, 1, {(56, 50)}),  # dropping a tuple costs nothing
        (CASES[5], 68, 1, {(44, 30), (44, 35), (44, 40), (55, 45), (55, 50)}),
    ],
)
def test_the_paper_s_literal_scoring(description, trigger, best, reads):
    found, edges = literal_graph(description, Tuple(trigger + 1, trigger, "p3"), range(100))
    assert found == pytest.approx(best)
    assert {(key, read) for pe, key, _, _, read in edges if pe == "p2"} == reads


def test_the_demo_counts_a_refusal_as_wrong():
    def inferred(last, probability):
        sources = [{"topic": "r", "partition": 0, "ranges": [[0, last]]}]
        return {"status": "inferred", "probability": probability, "sources": sources}

    answers = [
        inferred(1, 1),
        inferred(3, 0.5),
        inferred(0, 0.5),
        {"status": "error", "sources": []},
    ]
    captured = [{Address("r", 0, 0), Address("r", 0, 1)}] * 4
    assert score(answers, captured) == Score(0.5, 0.25, 0.625, 0.625, 1)
