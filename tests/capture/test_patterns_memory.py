import pytest

from tests.capture import patterns

NAMES = (*patterns.PATTERNS, "two_apps")


@pytest.fixture(scope="module")
def run(module_rig):
    yield from patterns.run_patterns(module_rig, "memory://")


@pytest.mark.parametrize("name", NAMES)
def test_why(run, name):
    patterns.check_why(run, name)


@pytest.mark.parametrize("name", NAMES)
def test_impact(run, name):
    patterns.check_impact(run, name)


def test_what_lies_beyond_the_depth_is_a_gap(run):
    output, source = run.outputs("through")[0], run.sources["through"].sent[0]
    for answer in (run.client.why(output.address, depth=1), run.client.impact(source, depth=1)):
        assert [(gap["kind"], gap["topic"]) for gap in answer["gaps"]] == [
            ("depth", run.rig.named("through-passage"))
        ]
