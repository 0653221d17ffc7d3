"""Sorts a batch's calls by target, and notes which targets each PE uses."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from provenance_plugin.formats import flow, ops
from provenance_plugin.formats.calls import ANY_TARGET, BY_KEY, BY_TABLE, KAFKA, Endpoint
from provenance_plugin.index.catalog import Catalog, Usage
from provenance_plugin.index.columns import SeriesName
from provenance_plugin.index.rows import NEVER, Rows, firsts, has

# A PE that uses more families than this is taken to use any.
_MOST_FAMILIES = {BY_KEY: 16}
_MOST_OTHER_FAMILIES = 256


class Times(NamedTuple):
    """Append times of the journal, between which a batch's operations happened."""

    after_ms: int
    until_ms: int


def family_of(endpoint: Endpoint, target: bytes) -> str:
    """What lost steps are taken to share with journaled ones: a table, or a key's prefix."""
    text = target.decode(errors="backslashreplace")
    if endpoint.link == BY_TABLE or endpoint.system == KAFKA or text == ANY_TARGET:
        return text
    prefix, colon, _ = text.partition(":")
    is_word = colon and endpoint.link and not any(map(str.isdigit, prefix))
    return prefix if is_word else ""


def with_ends(calls: Rows, returns: Rows) -> Rows:
    """Adds `end` and `outcome`: the seq and the code of each call's RETURN, or NEVER and 0."""
    if not len(returns):
        return calls.plus(end=NEVER, outcome=0)
    returns = returns.sorted_by("first")
    last = returns[np.maximum(returns.first.searchsorted(calls.seq, "right") - 1, 0)]
    is_ended = (last.first <= calls.seq) & (calls.seq < last.first + last.count)
    return calls.plus(end=np.where(is_ended, last.seq, NEVER), outcome=last.code * is_ended)


def series_rows(
    catalog: Catalog, run: int, calls: Rows, returns: Rows, times: Times, first: int
) -> Iterator[tuple[SeriesName, Rows]]:
    """A call that ends in a later batch gets its end from that batch's `returns`."""
    yield ("returns", run, 0), returns[returns.first < first].plus(until_ms=times.until_ms)
    calls = _continued(with_ends(calls, returns)).plus(run=run, after_ms=times.after_ms)
    calls = calls.plus(until_ms=np.where(calls.end < NEVER, times.until_ms, NEVER))
    for number, rows in calls.groups("endpoint"):
        if (endpoint := catalog.endpoints[number]).link:
            system, is_write = catalog.systems.id(endpoint.system), has(rows.code, ops.WRITES)
            yield ("call_writes", system, 0), rows[is_write]
            yield ("call_reads", system, 0), rows[~is_write]


def _continued(calls: Rows) -> Rows:
    """To read a key and then replace it continues its history, which spares a walk many rounds."""
    rows = calls[np.lexsort((calls.seq, calls.step, calls.cell))]
    has_read = has(rows.code, ops.FEEDS) & ~has(rows.outcome, ops.GONE)
    follows = np.roll(has_read, 1) & ~firsts(rows.cell) & ~firsts(rows.step)
    follows &= has(rows.code, ops.WRITES)
    follows &= flow.use_of(rows.code, flow.group_of(np.roll(rows.code, 1))) == flow.USES
    return rows.plus(code=rows.code | ops.SEES * follows).sorted_by("seq")


def note_usage(catalog: Catalog, app: str, calls: Rows, keys: list[bytes]) -> None:
    """`calls` has `key`, a place in `keys`."""
    distinct = set(
        calls.plus(code=calls.code & ops.WRITES).tuples("port", "endpoint", "code", "key")
    )
    families = {
        (port, number, code, family_of(catalog.endpoints[number], keys[key]))
        for port, number, code, key in distinct
    }
    for port, number, code, family in sorted(families):
        endpoint, pe = catalog.endpoints[number], catalog.ports[port].pe if port >= 0 else ""
        usage = Usage(app, pe, endpoint.system, bool(code), family)
        add_usage(catalog, usage, endpoint.link)


def add_usage(catalog: Catalog, usage: Usage, link: str) -> None:
    anything = usage._replace(family=ANY_TARGET)
    if usage not in catalog.usages.ids and anything not in catalog.usages.ids:
        count = sum(other[:-1] == usage[:-1] for other in catalog.usages.names)
        is_full = count >= _MOST_FAMILIES.get(link, _MOST_OTHER_FAMILIES)
        catalog.usages.id(anything if is_full else usage)
