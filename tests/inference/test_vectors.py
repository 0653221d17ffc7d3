"""The paper's worked example, and further cases worked out by hand."""

import pytest

from provenance_plugin.inference.model import search
from provenance_plugin.inference.model.answer import inferred_answer
from provenance_plugin.inference.model.engine import Engine
from provenance_plugin.inference.model.result import Budget, ImpossibleOutputError
from provenance_plugin.inference.model.views import Output, TopicView
from provenance_plugin.inference.model.world import Scene
from tests.inference import bridge
from tests.inference.simulator import CASES, WORKED_EXAMPLE, line

# A record in each tick, so that an offset is a tick.
VIEWS = {"readings": TopicView.of("readings", range(100))}


def answer_for(description, stamp, views=VIEWS):
    chain = bridge.chain_of(description)
    return inferred_answer(chain, views, Output(stamp), Engine(chain, views).infer(Output(stamp)))


def options(description, stamp):
    """Each graph, as what the second PE's firings read, with its probability."""
    scene = Scene(bridge.chain_of(description), VIEWS, stamp)
    return [
        ({key: reads[0] for (pe, key), reads in edges.items() if pe == "p2"}, pytest.approx(chance))
        for edges, chance in search.distinct_graphs(search.candidates(scene, stamp, Budget(10**6)))
    ]


def test_the_worked_example():
    answer = answer_for(WORKED_EXAMPLE, 46)
    whole_set = [{"topic": "readings", "partition": 0, "ranges": [[20, 34]]}]
    assert answer["status"] == "inferred"
    assert answer["boundary"] == [16, 43]
    assert answer["sources"] == answer["certain"] == whole_set
    assert (answer["probability"], answer["exact"], answer["possible"]) == (1, True, [])
    assert answer["graph"]["probability"] == pytest.approx(0.665)
    assert [(edge["from"], edge["to"], edge.get("ranges")) for edge in answer["edges"]] == [
        ("readings:0", "p1@25", [[20, 24]]),
        ("readings:0", "p1@30", [[25, 29]]),
        ("readings:0", "p1@35", [[30, 34]]),
        ("p1@25", "p2@32", None),
        ("p1@30", "p2@32", None),
        ("p1@35", "p2@40", None),
        ("p2@32", "p3@44", None),
        ("p2@40", "p3@44", None),
    ]
    assert options(WORKED_EXAMPLE, 46) == [
        ({32: (25, 30), 40: (35,)}, 0.665),
        ({32: (25,), 40: (30, 35)}, 0.335),
    ]


@pytest.mark.parametrize(
    ("case", "trigger", "expected"),
    [
        (1, 33, [({24: (15, 20)}, 1)]),
        (1, 66, [({56: (50,), 64: (55, 60)}, 2 / 3), ({56: (50,)}, 1 / 3)]),
        (2, 44, [({32: (25,), 40: (30, 35)}, 5 / 8), ({32: (25, 30), 40: (35,)}, 3 / 8)]),
        (
            5,
            68,
            [
                ({44: (30, 35, 40), 55: (45, 50), 66: (55, 60)}, 4 / 9),
                ({44: (30, 35, 40), 55: (40, 45, 50), 66: (55, 60)}, 2 / 9),
                ({44: (30, 35, 40), 55: (45, 50)}, 2 / 9),
                ({44: (30, 35, 40), 55: (40, 45, 50)}, 1 / 9),
            ],
        ),
    ],
)
def test_further_vectors(case, trigger, expected):
    assert options(CASES[case], trigger + 1) == expected
    graph = Engine(bridge.chain_of(CASES[case]), VIEWS).infer(Output(trigger + 1)).graph
    assert {key: graph.reads("p2", key)[0] for key in graph.keys["p2"]} == expected[0][0]
    assert graph.probability == pytest.approx(expected[0][1])


def test_certain_and_possible_records_and_tuples():
    answer = answer_for(CASES[1], 67)

    def ranges(entries):
        return [(entry["ranges"], entry.get("probability")) for entry in entries]

    likely = pytest.approx(2 / 3)
    assert (answer["probability"], answer["exact"]) == (likely, False)
    assert ranges(answer["sources"]) == [([[45, 59]], None)]
    assert ranges(answer["certain"]) == [([[45, 49]], None)]
    assert ranges(answer["possible"]) == [([[50, 59]], likely)]
    assert [ranges(each["sources"]) for each in answer["source_sets"]] == [
        [([[45, 59]], None)],
        [([[45, 49]], None)],
    ]
    assert [tuple(run.values()) for run in answer["tuples"]] == [
        ("p1", 50, 50, 1, 1),
        ("p1", 55, 60, 2, likely),
        ("p2", 56, 56, 1, 1),
        ("p2", 64, 64, 1, likely),
        ("p3", 66, 66, 1, 1),
    ]


def test_a_tie_goes_to_the_graph_with_more_edges():
    answer = answer_for(line([(5, 5), (4, 1), (1, 1)], {0: 0.5, 1: 0.5}), 50)
    assert answer["sources"][0]["ranges"] == [[40, 44]]
    overlapping = line([(5, 5), (13, 11), (23, 17)], {1: 0.5, 2: 0.5})
    graph = Engine(bridge.chain_of(overlapping), VIEWS).infer(Output(69)).graph
    assert graph.reads("p2", 55) == ((40, 45, 50),)
    assert graph.keys["p2"] == [44, 55, 66]


def test_a_count_trigger_is_named_by_the_record_that_fired_it():
    description = line([(3, 2, 0), (2, 10)], {1: 1})
    for pe in description["pe"]:
        pe["window_unit"] = "records"
    description["pe"][0]["every_unit"] = "records"
    answer = answer_for(description, 21)
    assert answer["sources"][0]["ranges"] == [[13, 17]]
    assert [node["id"] for node in answer["nodes"]][1:] == [
        "p1@readings:0:15",
        "p1@readings:0:17",
        "p2@20",
    ]


def test_a_stamp_that_no_trigger_gives_is_refused():
    with pytest.raises(ImpossibleOutputError, match=r"4 after a trigger of PE 'p3'.*\[1, 2\]"):
        answer_for(WORKED_EXAMPLE, 48)


def test_an_output_with_no_source_in_reach_is_refused():
    views = {"readings": TopicView.of("readings", [10, 19, 35, 44])}
    with pytest.raises(ImpossibleOutputError, match="No source record can reach"):
        answer_for(WORKED_EXAMPLE, 46, views)
