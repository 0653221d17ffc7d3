import itertools
from datetime import UTC, datetime

import pytest

from provenance_plugin.formats.dates import DATE_ORDERS, date_ms

MOMENTS = [
    datetime(*fields, tzinfo=UTC)
    for fields in [(2024, 3, 4, 13, 45), (2019, 12, 31, 0, 5), (1970, 1, 13, 12), (2011, 11, 2, 9)]
]
CLOCKS = [" %H:%M", "T%H:%M:%S", ", %I:%M %p", " %H:%M %p", " %H:%M:%S,000Z", " %H:%M utc"]


@pytest.mark.parametrize("order", DATE_ORDERS)
def test_a_date_reads_back_in_the_order_that_it_was_written_in(order):
    for moment, mark, year, clock in itertools.product(MOMENTS, "-/.", "yY", CLOCKS):
        text = moment.strftime(mark.join(f"%{part}" for part in order.replace("y", year)) + clock)
        assert date_ms(text, order) == moment.timestamp() * 1000, text


@pytest.mark.parametrize("order", [None, *DATE_ORDERS])
@pytest.mark.parametrize(
    "text",
    [
        "2024-03-04T13:45",
        "2024/3/4 1:45 pm",
        "2024/3/4,1:45PMZ",
        "4 Mar 2024 13:45",
        "04-MAR-2024 13:45",
        "4 Marzo 2024 13:45",
        "March 4, 2024, 1:45\u202fPM",
        "Mon, 04 Mar 2024 13:45:00 GMT",
        "2024/03/04 14:45 +01",
        "2024/03/04 14:45 UTC+01:00",
        "2024/03/04 08:45 GMT -0500",
    ],
)
def test_a_date_that_shows_its_order_needs_none(text, order):
    assert date_ms(text, order) == MOMENTS[0].timestamp() * 1000


@pytest.mark.parametrize("order", [None, *DATE_ORDERS])
@pytest.mark.parametrize(
    "text",
    [
        "",
        "13:45",
        "Monday",
        "March 2024",
        "March 2024 1:00",
        "4 March",
        "04/03",
        "2024",
        "2024/13/04",
        "2024/02/30",
        "2024/03/04 13:45 CST",
        "2024/03/04 13:45 +99:00",
        "2024/03/04 25:00",
        "1706708700",
        "1e999",
        "9" * 5000,
    ],
    ids=lambda text: text[:24],
)
def test_nothing_is_filled_in_swapped_or_guessed(text, order):
    assert date_ms(text, order) is None
