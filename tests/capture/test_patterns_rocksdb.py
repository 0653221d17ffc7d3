import pytest

from tests.capture import patterns

NAMES = (*patterns.PATTERNS, "two_apps")


@pytest.fixture(scope="module")
def run(module_rig):
    yield from patterns.run_patterns(module_rig, "rocksdb://")


@pytest.mark.parametrize("name", NAMES)
def test_why(run, name):
    patterns.check_why(run, name)


@pytest.mark.parametrize("name", NAMES)
def test_impact(run, name):
    patterns.check_impact(run, name)
