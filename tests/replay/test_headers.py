"""Which of a record's headers `verify` compares."""

import pytest

from provenance_plugin.formats.stamp import HEADER
from provenance_plugin.replay.plan import headers

STAMP, OWN = (HEADER, b"stamp"), ("unit", b"kg")


@pytest.mark.parametrize(
    ("recorded", "replayed", "is_same"),
    [
        ([OWN, STAMP, ("tenant", b"7")], [OWN], True),
        ([OWN, ("tenant", b"7"), STAMP], [OWN], False),
        ([STAMP, ("tenant", b"7")], [OWN], False),
        ([("X-B3-SpanId", b"new"), OWN, STAMP], [("X-B3-SpanId", b"forwarded"), OWN], True),
        ([("b3-bucket", b"one"), STAMP], [("b3-bucket", b"two")], False),
        ([OWN, ("tenant", b"7")], [OWN], True),  # it had no room for a stamp
        ([OWN, ("tenant", b"7")], [("unit", b"g")], False),
    ],
)
def test_only_what_the_agent_set_counts(recorded, replayed, is_same):
    old, new = headers.compared(tuple(recorded), tuple(replayed))
    assert (old == new) == is_same
