"""Stores once the changelog values that one recovery after another copies.

Such values go to a supporting part, as the APPLYs of a run that never was, `SHARED`. Its seqs
number them. All that a real run then has of each is a row of "shared_copies", with that number.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from provenance_plugin.formats import ops
from provenance_plugin.formats.journal_columns import is_foreign
from provenance_plugin.index.chunks import Chunk
from provenance_plugin.index.columns import COLUMNS
from provenance_plugin.index.contents import Contents
from provenance_plugin.index.parts import Part
from provenance_plugin.index.rows import (
    NEVER,
    Ints,
    Mask,
    Rows,
    among,
    distinct,
    firsts,
    ints,
    stable_order,
    union,
)
from provenance_plugin.index.runs import Run
from provenance_plugin.index.series import Series

SHARED = -1
LEAST_SHARED = 4096  # values with no step between them. A standby gets 1,000 at a time

# A value's number is above any seq, and has its part's rank in it.
_FIRST, _RANK_SHIFT = 1 << 56, 24
_OF_A_VALUE = ("step", "port", "offset", "code", "a", "b", "c")  # as operations have them


class Split(NamedTuple):
    own: Chunk
    values: Chunk | None  # those that no part had yet
    needs: list[int]


def split(chunk: Chunk, contents: Contents, rank: int) -> Split:
    """Takes the large recoveries out of a chunk. `rank` is for the part that will hold `values`."""
    operations = chunk.rows.get("operations")
    if operations is None or not (is_shared := _recovered(operations)).any():
        return Split(chunk, None, [])
    places = np.flatnonzero(is_shared)
    numbers, new = _numbered(operations, places, contents, _numbers_of(rank).start)
    code = np.where(is_shared, ops.ORIGIN, operations.code)  # of which no table has a row
    keys = chunk.rows["keys"]
    is_used = among(keys.cell, distinct(operations.b[code & ops.KIND != ops.ORIGIN]))
    rows = chunk.rows | {
        "operations": operations.plus(code=code),
        "shared_copies": operations.only("run", "a", "seq", "code")[places].plus(value=numbers),
        "keys": keys[is_used],
    }
    return Split(
        Chunk(rows, _picked(chunk.keys, is_used)),
        _values(
            operations.only(*_OF_A_VALUE)[places[new]].plus(seq=numbers[new]), keys.cell, chunk.keys
        ),
        distinct(_rank_of(numbers)).tolist(),
    )


def still_copied(part: Part, contents: Contents, runs: Iterable[Run]) -> Chunk | None:
    """Of a part's values, those that these runs have copies of. No key outlives its last copy."""
    first, end = (numbers := _numbers_of(part.rank)).start, numbers.stop
    copied: dict[int, list[Ints]] = {}
    for run in runs:
        for shard in run.shards:
            if len(rows := copies_of(contents, run.id, shard).between(first, end - 1)):
                copied.setdefault(shard, []).append(rows.value)
    found = []
    for shard, values in copied.items():
        rows = contents.series(("cells", SHARED, shard)).select_by_second(union(values))
        found.append(rows.plus(a=shard, b=rows.cell, c=rows.check).only("seq", *_OF_A_VALUE))
    if not found:
        return None
    pages = list(contents.pages.read("keys", [(part, n) for n in range(part.pages["keys"])]))
    cells = np.concatenate([page.table[0] for page in pages])
    return _values(Rows.join(found), cells, [key for page in pages for key in page.keys or ()])


def copies_of(contents: Contents, run: int, shard: int) -> Series:
    return contents.series(("shared_copies", run, shard))


def accesses(
    contents: Contents, run: int, shard: int, cells: Ints | None, low: int, high: int
) -> Rows:
    """A run's shared APPLYs between two seqs, as rows of "cells", by seq."""
    copies = copies_of(contents, run, shard)
    if not copies or not (numbers := copies.within(low=low, high=high).key_range()):
        return Rows.none(*COLUMNS["cells"])
    values = contents.series(("cells", SHARED, shard))
    if cells is None:
        made = copies.between(low=low, high=high)
        found = values.select_by_second(distinct(made.value))
        made = made[among(made.value, distinct(found.seq))]  # an expired copy may outlive its value
    else:
        found = values.select(cells, numbers.start, numbers.stop)
        made = copies.select(distinct(found.seq), low, high)
    made = made.sorted_by("seq")
    return _as_copied(found, made).plus(code=made.code)


def with_copiers(rows: Rows, contents: Contents, runs: Mapping[int, list[int]]) -> Rows:
    """Gives each shared value a row for each run that copied it. `runs` is by shard."""
    is_shared = rows.run == SHARED
    found = [rows[~is_shared]]
    for shard, values in rows[is_shared].groups("shard"):
        numbers = distinct(values.seq)
        for run in runs.get(shard, ()):
            if len(made := copies_of(contents, run, shard).select(numbers)):
                found.append(_as_copied(values, made).plus(run=run))
    return Rows.join(found)


def key_of(contents: Contents, cell: int) -> bytes | None:
    keys = (part.text(cell, NEVER) for part in contents.series(("keys", SHARED, 0)).newest_first())
    return next((key for key in keys if key is not None), None)


def _as_copied(values: Rows, copies: Rows) -> Rows:
    values = values.sorted_by("seq")
    return values[values.seq.searchsorted(copies.value)].plus(seq=copies.seq)


def _recovered(operations: Rows) -> Mask:
    """Marks the APPLYs in long stretches of them, but for those of values with no known origin."""
    is_apply: Mask = operations.code & ops.KIND == ops.APPLY
    if np.count_nonzero(is_apply) < LEAST_SHARED:
        return np.zeros_like(is_apply)
    order = stable_order(operations.run)
    stretch = np.empty_like(order)
    stretch[order] = np.cumsum(firsts(operations.run[order]) | ~is_foreign(operations.code[order]))
    is_long = np.bincount(stretch, is_apply)[stretch] >= LEAST_SHARED
    is_apply &= is_long & ((operations.step > 0) | (operations.port >= 0))
    return is_apply


def _numbered(operations: Rows, places: Ints, contents: Contents, first: int) -> tuple[Ints, Ints]:
    """The value of the APPLY at each of these places, and which of them bring new ones."""
    numbers, earliest = np.zeros_like(places), np.arange(len(places))
    origins = operations.only("step", "port")[places].plus(at=earliest)
    for run, of_run in origins.groups("step"):
        for log, own in of_run.groups("port"):
            # Within one origin, a value is told by its seq or offset, its shard and its cell.
            copies = operations.only("offset", "a", "b")[places[own.at]]
            known = _known(contents, run, log, distinct(copies.offset))
            equal = _first_equal(Rows.join([known.only(*copies.columns), copies]))[len(known) :]
            is_known = equal < len(known)
            numbers[own.at[is_known]] = known.seq[equal[is_known]]
            earliest[own.at[~is_known]] = own.at[equal[~is_known] - len(known)]
    # They are numbered as they came, so that the seqs of a run's copies rise with the numbers.
    new = distinct(earliest[numbers == 0])
    numbers[new] = first + np.arange(len(new))
    return numbers[earliest], new


def _known(contents: Contents, run: int, log: int, offsets: Ints) -> Rows:
    """An origin's stored values, each with its number as `seq`.

    A part that expiry has rewritten gets no more copies, or old parts would pile up for ever.
    """
    name = ("applied", run, 0) if run else ("unstamped_copies", log, 0)
    rows = contents.series(name).select(offsets, _FIRST)
    rows = Rows(offset=rows.origin if run else rows.offset, a=rows.shard, b=rows.cell, seq=rows.seq)
    ranks = ints(part.rank for part in contents.supports.values() if part.id == part.rank)
    return rows[among(_rank_of(rows.seq), ranks)]


def _first_equal(rows: Rows) -> Ints:
    order = np.argsort(rows.b + rows.offset, kind="stable")  # which brings equal rows together
    begins = np.logical_or.reduce([firsts(column[order]) for column in rows.columns.values()])
    places = np.empty_like(order)
    places[order] = order[begins][np.cumsum(begins) - 1]
    return places


def _values(rows: Rows, cells: Ints, keys: list[bytes]) -> Chunk | None:
    if not len(rows):
        return None
    is_kept = among(cells, distinct(rows.b))
    key_rows = Rows.of(owner=SHARED, cell=cells[is_kept], seq=0)
    return Chunk({"operations": rows.plus(run=SHARED), "keys": key_rows}, _picked(keys, is_kept))


def _picked(keys: list[bytes], is_kept: Mask) -> list[bytes]:
    return [keys[at] for at in np.flatnonzero(is_kept).tolist()]


def _numbers_of(rank: int) -> range:
    return range(_FIRST + (rank << _RANK_SHIFT), _FIRST + (rank + 1 << _RANK_SHIFT))


def _rank_of(numbers: Ints) -> Ints:
    return numbers - _FIRST >> _RANK_SHIFT
