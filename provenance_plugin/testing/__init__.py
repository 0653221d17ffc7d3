"""pytest fixtures with which to assert on an app's lineage. In the top-level conftest.py:

pytest_plugins = ["provenance_plugin.testing"]
"""

from collections.abc import Generator, Iterator

import pytest

from provenance_plugin.testing.pipeline import Pipeline, Record
from provenance_plugin.testing.regression import replay

__all__ = ["Pipeline", "Record", "replay"]


@pytest.fixture
def provenance(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Pipeline]:
    """Runs an app with capture on, against an empty Kafka of this test's own."""
    with Pipeline(tmp_path_factory.mktemp("provenance")) as pipeline:
        yield pipeline


@pytest.fixture(scope="module")
def module_provenance(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Pipeline]:
    """As `provenance`, but shared by the tests of a module, which saves starting it again."""
    with Pipeline(tmp_path_factory.mktemp("provenance")) as pipeline:
        yield pipeline


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed:
        for value in getattr(item, "funcargs", {}).values():
            if isinstance(value, Pipeline):
                report.sections.extend(value.logs())
                break
    return report
