"""A search "at or before" a day or a minute takes in all of it."""

import pytest

from provenance_plugin.formats.query import query_from_fields

NOON = 1_772_366_400  # 2026-03-01 12:00 UTC


@pytest.mark.parametrize(
    ("time", "milliseconds"),
    [
        ("2026-03-01", 12 * 3_600_000 - 1),
        ("2026-03-01 12:00", 59_999),
        ("2026-03-01T13:00+01:00", 59_999),
        ("2026-03-01T12:00:07Z", 7_999),
        ("2026-03-01 12:00:07.250", 7_250),
        (NOON, 0),
    ],
)
def test_find_goes_to_the_end_of_the_time_given(time, milliseconds):
    query = query_from_fields({"id": "q", "kind": "find", "topic": "t", "time": time})
    assert round((query.time - NOON) * 1000) == milliseconds
