"""Fixtures that every test may use. tests/support/__init__.py describes them."""

import contextlib
import os

import pytest

pytest.register_assert_rewrite("tests.support")

from tests.support.rig import Rig, unique_name  # noqa: E402
from tests.support.shared_broker import ask_for_broker, offer_broker  # noqa: E402

_SOCKET = "TEST_BROKER_SOCKET"
# Those that mostly wait take turns with those that mostly compute.
_LONGEST = (
    *("replay/test_examples", "faults/test_crashes", "replay/test_demos", "faults/test_truncation"),
    *("test_packaging", "faults/test_restarts", "compatibility/", "faults/test_index", "ecg/"),
    *("faults/test_outages", "archive/", "simulator/", "security/", "web/", "replay/"),
)


def pytest_configure(config):
    # A developer's own settings could point a test at a real cluster.
    for variable in [name for name in os.environ if name.startswith("FAUST_")]:
        del os.environ[variable]
    if not hasattr(config, "workerinput"):
        stack = contextlib.ExitStack()
        config.add_cleanup(stack.close)
        os.environ[_SOCKET] = stack.enter_context(offer_broker())


def pytest_collection_modifyitems(items):
    """The longest files go first, so that no process is left to finish one alone."""

    def place(item):
        name = item.nodeid.removeprefix("tests/")
        return next(
            (n for n, start in enumerate(_LONGEST) if name.startswith(start)), len(_LONGEST)
        )

    items.sort(key=place)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.failed:
        for rig in Rig.open:
            report.sections.extend(rig.log_tails())
    return report


@pytest.fixture(scope="session")
def broker():
    return ask_for_broker(os.environ[_SOCKET])


@pytest.fixture
def name():
    return unique_name()


@pytest.fixture
def rig(broker, tmp_path):
    with Rig(broker, tmp_path) as rig:
        yield rig


@pytest.fixture(scope="module")
def module_rig(broker, tmp_path_factory):
    with Rig(broker, tmp_path_factory.mktemp("rig")) as rig:
        yield rig
