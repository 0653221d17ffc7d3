"""A quick share of `python -m tests.flow`, and proof that it can fail."""

from unittest import mock

import pytest

from provenance_plugin.analysis.flow import groups, heap, reading
from provenance_plugin.formats.flow import USES, USES_LATEST
from tests.flow.explore import explore


def _latest_only(*arguments, right=groups._use):
    return USES_LATEST if (use := right(*arguments)) == USES else use


BREAKS = {
    "conditions": (reading.Reading, "control", property(lambda at: 0)),
    "changes in place": (heap, "store", lambda *_, **__: None),
    "earlier turns": (groups, "_use", _latest_only),
}


def test_no_generated_agent_misses_a_cause(apart):
    tally = apart(explore, range(100))
    assert tally.wrong == {}
    assert tally.share("plain", "tight") > 0.7


def is_caught(name):
    with mock.patch.object(*BREAKS[name]):
        return any(explore(range(first, first + 1)).wrong for first in range(0, 400, 20))


@pytest.mark.parametrize("name", BREAKS)
def test_a_broken_analysis_is_caught(apart, name):
    assert apart(is_caught, name)
