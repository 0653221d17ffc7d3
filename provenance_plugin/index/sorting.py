"""Sorts a chunk's rows into tables: one for each kind, by series and then by key."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from provenance_plugin.formats import ops
from provenance_plugin.formats.journal_columns import is_foreign, starts_of
from provenance_plugin.index.chunks import Chunk
from provenance_plugin.index.columns import COLUMNS
from provenance_plugin.index.pages import PAGE_ROWS, Page
from provenance_plugin.index.rows import Ints, Mask, Rows, distinct, firsts, stable_order


class Table(NamedTuple):
    """It is large, so its rows are put in order only as they are needed."""

    columns: list[Ints]
    order: Ints
    starts: Ints  # where each series begins,
    owners: Ints  # and the two numbers in its name
    keys: list[bytes] | None = None  # for the kind "keys", beside the columns

    def pages(self, joined: int = 1) -> Iterator[Page]:
        """Or so many at a time, as one."""
        size = joined * PAGE_ROWS
        for at in range(0, len(self.order), size):
            picked = self.order[at : at + size]
            table = np.empty((len(self.columns), len(picked)), np.int64)
            for column, own in zip(self.columns, table, strict=True):
                column.take(picked, out=own, mode="clip")  # the default mode would copy twice
            yield Page(table, self.keys and [self.keys[at] for at in picked.tolist()])

    @property
    def pieces(self) -> Ints:
        """A column for each series in each page: the two numbers in its name, then as `Series`."""
        count, (key, second, *_) = len(self.order), self.columns
        starts = distinct(np.concatenate([self.starts, np.arange(0, count, PAGE_ROWS)]))
        owners = self.owners[:, self.starts.searchsorted(starts, "right") - 1]
        second, ends = second[self.order], np.append(starts[1:], count)
        low, high = np.minimum.reduceat(second, starts), np.maximum.reduceat(second, starts)
        page, start = np.divmod(starts, PAGE_ROWS)
        fences = key[self.order[starts]], key[self.order[ends - 1]], low, high
        return np.stack([*owners, *fences, page, start, start + ends - starts])


class _Recipe(NamedTuple):
    """Which rows a kind has, whose they are, and what its columns are called in the chunk."""

    source: str
    picks: Callable[[Rows], Mask]
    owners: tuple[str, ...]
    renamed: dict[str, str] = {}  # noqa: RUF012


def _of_kind(*kinds: int) -> Callable[[Rows], Mask]:
    return lambda rows: np.logical_or.reduce([rows.code & ops.KIND == kind for kind in kinds])


def _is_input(rows: Rows) -> Mask:
    return (rows.code & ops.KIND <= ops.INPUT) & (rows.c >= 0)


_is_apply = _of_kind(ops.APPLY)
_COPY = {"shard": "a", "cell": "b"}
_INPUT = {"offset": "b", "port": "a"}
# An operation's `c` is an input's log, or a cell's check.
_RECIPES = {
    "steps": _Recipe("operations", lambda rows: ~is_foreign(rows.code), ("run",)),
    "cells": _Recipe(
        "operations", _of_kind(ops.CELL, ops.APPLY), ("run", "a"), {"cell": "b", "check": "c"}
    ),
    "shared_copies": _Recipe("shared_copies", _is_apply, ("run", "a")),
    "scans": _Recipe("operations", _of_kind(ops.SCAN), ("run", "a"), {"size": "b"}),
    "inputs": _Recipe("operations", _is_input, ("c",), _INPUT),
    "taken": _Recipe("operations", _is_input, ("run", "c"), _INPUT),
    "applied": _Recipe(
        "operations",
        lambda rows: _is_apply(rows) & (rows.step > 0),
        ("step",),
        _COPY | {"origin": "offset"},
    ),
    "unstamped_copies": _Recipe(
        "operations", lambda rows: _is_apply(rows) & (rows.port >= 0), ("port",), _COPY
    ),
    "acks": _Recipe("addresses", lambda rows: rows.is_write == 0, ("run",)),
    "unstamped_writes": _Recipe("addresses", lambda rows: rows.is_write > 0, ("run",)),
    "outputs": _Recipe("addresses", lambda rows: (rows.offset >= 0) & (rows.log >= 0), ("log",)),
}


def table_of(chunk: Chunk, kind: str) -> Table | None:
    recipe = _RECIPES.get(kind)
    if (rows := chunk.rows.get(recipe.source if recipe else kind)) is None:
        return None
    if not len(picked := np.flatnonzero(recipe.picks(rows)) if recipe else np.arange(len(rows))):
        return None
    owners = [rows.columns[name] for name in (recipe.owners if recipe else ("owner",))]
    renamed = recipe.renamed if recipe else {}
    # `take` would copy the whole of a column that has a stride, for each page.
    columns = [np.ascontiguousarray(rows.columns[renamed.get(n, n)]) for n in COLUMNS[kind]]
    picked, starts = _in_order(picked, columns[0], owners)
    names = np.zeros((2, len(starts)), np.int64)
    names[: len(owners)] = [owner[picked[starts]] for owner in owners]
    if kind == "keys":
        return _keys(chunk, picked, starts, names)
    return Table(columns, picked, starts, names)


def _in_order(picked: Ints, key: Ints, owners: list[Ints]) -> tuple[Ints, Ints]:
    """The same rows by series and by key, and where each series begins. Ties keep their order."""
    # Rows come in stretches with the same owners, so it is these that are sorted.
    values = [owner if len(picked) == len(owner) else owner[picked] for owner in owners]
    changes = np.flatnonzero(np.logical_or.reduce([firsts(own) for own in values]))
    rank = np.zeros(len(changes), np.int64)
    for own in (each[changes] for each in values):
        known = distinct(own)
        rank = rank * len(known) + known.searchsorted(own)
    order = stable_order(rank)
    sizes = np.diff(changes, append=len(picked))[order]
    moved = starts_of(sizes)
    picked = picked[np.arange(len(picked)) + np.repeat(changes[order] - moved, sizes)]
    begins = np.zeros(len(picked), bool)
    begins[moved[firsts(rank[order])]] = True
    starts, keys = np.flatnonzero(begins), key[picked]
    disordered = np.flatnonzero((keys[1:] < keys[:-1]) & ~begins[1:])
    bounds = [*starts.tolist(), len(picked)]
    for series in distinct(starts.searchsorted(disordered, "right") - 1).tolist():
        within = slice(bounds[series], bounds[series + 1])
        picked[within] = picked[within][stable_order(keys[within])]
    return picked, starts


def _keys(chunk: Chunk, picked: Ints, starts: Ints, names: Ints) -> Table:
    """Each of a run's keys once."""
    rows = chunk.rows["keys"]
    is_new = firsts(rows.cell[picked])
    is_new[starts] = True
    seq = np.empty_like(rows.seq)
    earliest = np.minimum.reduceat(rows.seq[picked], starts)
    seq[picked] = np.repeat(earliest, np.diff(starts, append=len(picked)))
    return Table([rows.cell, seq], picked[is_new], np.cumsum(is_new)[starts] - 1, names, chunk.keys)
