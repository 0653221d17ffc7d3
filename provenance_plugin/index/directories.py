"""Directories: supporting parts whose rows are other parts' pieces, which then take no memory.

A directory's own pieces are the outline of each series. Each says what range of keys lies in the
pieces of one page, so a lookup reads only the pages of those that can match.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from provenance_plugin.formats.journal_columns import starts_of
from provenance_plugin.index import pages
from provenance_plugin.index.contents import Contents
from provenance_plugin.index.pages import PAGE_ROWS, Page
from provenance_plugin.index.parts import Part, Pieces
from provenance_plugin.index.rows import among, distinct, ints
from provenance_plugin.index.series import GREATEST, HIGH, LEAST, LOW, PART

LEAST_LISTED = 130_000  # pieces: 9 MB, or about 20,000,000 steps of a fleet


class Directory(NamedTuple):
    parts: list[Part]  # whose pieces it lists
    pages: list[bytes]
    outline: Pieces


def directory_of(contents: Contents, parts: Iterable[Part]) -> Directory | None:
    """Of those parts whose pieces are in memory, if these are enough for one."""
    if sum(own.shape[1] for own in contents.pieces.values()) < LEAST_LISTED:
        return None
    numbers = ints(part.id for part in parts)
    listed = {
        name: own.compress(is_listed, axis=1)
        # A query reads several series of one run, so those share a page.
        for name, own in sorted(contents.pieces.items(), key=lambda item: item[0][1])
        if (is_listed := among(own[PART], numbers)).any()
    }
    sizes = np.array([own.shape[1] for own in listed.values()], np.int64)
    if (count := int(sizes.sum())) < LEAST_LISTED:
        return None
    table, names = np.concatenate(list(listed.values()), axis=1), list(listed)
    cuts = np.arange(0, count, PAGE_ROWS)
    starts = distinct(np.concatenate([starts_of(sizes), cuts]))
    least, low = np.minimum.reduceat(table[[LEAST, LOW]], starts, axis=1)
    greatest, high = np.maximum.reduceat(table[[GREATEST, HIGH]], starts, axis=1)
    page, start = np.divmod(starts, PAGE_ROWS)
    stop = start + np.diff(starts, append=count)
    rows = np.stack([least, greatest, low, high, page, start, stop], axis=1).tolist()
    outline = defaultdict(list)
    for at, row in zip(starts_of(sizes).searchsorted(starts, "right").tolist(), rows, strict=True):
        kind, *owners = names[at - 1]
        outline[kind].append([*owners, *row])
    return Directory(
        [contents.parts[number] for number in distinct(table[PART]).tolist()],
        [pages.encode("pieces", Page(table[:, at : at + PAGE_ROWS])) for at in cuts.tolist()],
        {kind: np.array(own, np.int64).T for kind, own in outline.items()},
    )
