"""The service's copy of the calls topic.

Keys in the store begin with a letter: j how far the topic has been read, b a batch by its offset,
r the spans that a run's batches cover. The others have no value, and end in a batch's offset:
s for a run and some of its steps, w for a term of a write, x for a write that was too large.
"""

import json
import struct
from collections.abc import Iterable, Iterator
from hashlib import blake2b
from typing import NamedTuple

from provenance_plugin.errors import FormatError
from provenance_plugin.formats import call_values, terms
from provenance_plugin.formats.call_values import Batch
from provenance_plugin.formats.gaps import GapKind
from provenance_plugin.formats.records import Record
from provenance_plugin.index.pages import Store
from provenance_plugin.index.rows import NEVER
from provenance_plugin.index.runs import Run
from provenance_plugin.lru import LruCache

CALL_STORE_VERSION = 1  # it also stands for the way in which terms are made
STEP_BITS = 10  # steps that differ only in these bits are looked up together

_NUMBER = struct.Struct(">Q")
_PAGE_BITS = 16  # offsets that differ only in these bits are listed together
_CACHE_BYTES = 8 << 20
_CHANGES_AT_ONCE = 50_000
_ARRIVAL_MS = 3000  # for which a stopped run's last values may trail its journal


class DamagedCallsError(FormatError):
    """It is this table, and not the index, that must be built again."""


class Span(NamedTuple):
    """Batches with no hole between them."""

    last_number: int
    first: int
    end: int


class Lack(NamedTuple):
    """Seqs of a run whose values the service does not have. `cause` completes a sentence."""

    first: int
    end: int
    kind: str
    cause: str


class CallStore:
    """One thread writes it; any number read."""

    def __init__(self, store: Store, topic_id: str) -> None:
        self._store = store
        self._unpacked: LruCache[int, Batch] = LruCache(_CACHE_BYTES)
        fresh = json.dumps([CALL_STORE_VERSION, topic_id, 0, 0]).encode()
        try:
            version, self.topic_id, self.start, self.position = json.loads(store.get(b"j") or fresh)
            self.spans = {
                _NUMBER.unpack(key[1:])[0]: tuple(map(Span._make, json.loads(value)))
                for key, value in store.items(b"r")
            }
        except (ValueError, TypeError) as error:
            raise FormatError("The table of calls is damaged.") from error
        if (version, self.topic_id) != (CALL_STORE_VERSION, topic_id):
            raise FormatError("The table of calls is of another format or another topic.")

    def add(self, records: Iterable[Record]) -> list[FormatError]:
        """Returns what was wrong with the records that it skipped."""
        errors = []
        for record in records:
            self.position = record.offset + 1
            try:
                self._add(call_values.unpack(record.value or b""), record)
            except FormatError as error:
                errors.append(error)
        self._commit({})
        return errors

    def expire(self, start: int) -> None:
        """Drops what the topic, which now begins at this offset, no longer holds."""
        changes: dict[bytes, bytes | None] = {}
        for offset in range(self.start, min(start, self.position)):
            self.start = offset + 1
            if found := self._batch(offset):
                batch, name = found[0], _NUMBER.pack(offset)
                changes |= {key + name: None for key in (b"b", *_keys(batch))}
                oldest, *later = self.spans[batch.run]
                kept = [oldest._replace(first=batch.end)] * (oldest.last_number > batch.number)
                changes |= self._set_spans(batch.run, (*kept, *later))
            if len(changes) > _CHANGES_AT_ONCE:
                self._commit(changes)
                changes = {}
        self.start, self.position = start, max(start, self.position)
        self._commit(changes)

    def with_steps(self, run: int, bucket: int) -> Iterator[tuple[Batch, int]]:
        """Like the next two, it gives batches in order, each with its append time."""
        return self._listed([_step_key(run, bucket)])

    def with_terms(self, wanted: Iterable[str]) -> Iterator[tuple[Batch, int]]:
        return self._listed([_term_key(term) for term in wanted])

    def with_large_writes(self) -> Iterator[tuple[Batch, int]]:
        return self._listed([b"x"])

    def _listed(self, prefixes: list[bytes]) -> Iterator[tuple[Batch, int]]:
        try:
            for page in range(self.start >> _PAGE_BITS, (self.position >> _PAGE_BITS) + 1):
                leading = _NUMBER.pack(page << _PAGE_BITS)[: -_PAGE_BITS // 8]
                keys = (
                    key for prefix in prefixes for key, _ in self._store.items(prefix + leading)
                )
                offsets = sorted({_NUMBER.unpack(key[-_NUMBER.size :])[0] for key in keys})
                yield from filter(None, map(self._batch, offsets))
        except FormatError as error:
            raise DamagedCallsError(str(error)) from error

    def _batch(self, offset: int) -> tuple[Batch, int] | None:
        if not (data := self._store.get(b"b" + _NUMBER.pack(offset))):
            return None
        if (batch := self._unpacked.get(offset)) is None:
            batch = call_values.unpack(data[8:])
            self._unpacked.put(offset, batch, 20 * len(data) + 1500 * len(batch.requests))
        return batch, _NUMBER.unpack(data[:8])[0]

    def _add(self, batch: Batch, record: Record) -> None:
        spans = list(self.spans.get(batch.run, ()))
        if spans and batch.number <= spans[-1].last_number:
            return  # it was sent twice
        follows = spans and batch.number == spans[-1].last_number + 1
        spans.append(Span(batch.number, spans.pop().first if follows else batch.first, batch.end))
        name = _NUMBER.pack(record.offset)
        changes: dict[bytes, bytes | None] = {key + name: b"" for key in _keys(batch)}
        changes[b"b" + name] = _NUMBER.pack(max(0, record.timestamp_ms)) + (record.value or b"")
        changes[b"r" + _NUMBER.pack(batch.run)] = json.dumps(spans).encode()
        self._commit(changes)
        self._set_spans(batch.run, tuple(spans))  # only now may a query count on the batch

    def _set_spans(self, run: int, spans: tuple[Span, ...]) -> dict[bytes, bytes | None]:
        """The mapping is replaced whole, so that a query keeps the one that it began with."""
        self.spans = {key: held for key, held in {**self.spans, run: spans}.items() if held}
        return {b"r" + _NUMBER.pack(run): json.dumps(spans).encode() if spans else None}

    def _commit(self, changes: dict[bytes, bytes | None]) -> None:
        progress = [CALL_STORE_VERSION, self.topic_id, self.start, self.position]
        self._store.write(changes | {b"j": json.dumps(progress).encode()})


class RecordedValues:
    """The store as one attempt at a query finds it. `trouble` is why the topic cannot be read."""

    def __init__(
        self,
        store: CallStore | None = None,
        *,
        asked_ms: int = 0,
        is_level: bool = True,
        trouble: str = "",
    ) -> None:
        self.store, self.asked_ms = store, asked_ms
        self._is_level, self._trouble = is_level, trouble
        self._start: int = store.start if store else 0
        self._spans = store.spans if store else {}

    @property
    def has_expired_meanwhile(self) -> bool:
        return self.store is not None and self.store.start != self._start

    def lacks(self, run: Run, now_ms: int, *, is_live: bool) -> list[Lack]:
        """For a run that records values. The last begins where its batches end."""
        expired = GapKind.EXPIRED, "have expired"
        shed = GapKind.SHED, "were shed, or reached the service damaged"
        spans = self._spans.get(run.id, ())
        ends = [0, *(span.end for span in spans)]
        lacks = [
            Lack(end, span.first, *(expired if self._start and not at else shed))
            for at, (end, span) in enumerate(zip(ends, spans, strict=False))
            if at or span.first
        ]
        tail: tuple[str, str]
        if self._trouble:
            tail = GapKind.UNREADABLE, f"cannot be read. {self._trouble.rstrip('.')}"
        elif is_live or not self._is_level or now_ms < run.appended_ms + _ARRIVAL_MS:
            tail = GapKind.LATE, "have not arrived. If that lasts, see the worker's log"
        elif self._start and not spans:
            tail = GapKind.EXPIRED, "have expired, or were never written"
        else:
            tail = GapKind.LOST_TAIL, "were not written before it stopped"
        return [*lacks, Lack(ends[-1], NEVER, *tail)]


def _step_key(run: int, bucket: int) -> bytes:
    return b"s" + _NUMBER.pack(run) + _NUMBER.pack(bucket)


def _term_key(term: str) -> bytes:
    return b"w" + blake2b(term.encode(errors="surrogatepass"), digest_size=8).digest()


def _keys(batch: Batch) -> set[bytes]:
    buckets = {row.step >> STEP_BITS for rows in (batch.requests, batch.replies) for row in rows}
    keys, found = {_step_key(batch.run, bucket) for bucket in buckets}, set[str]()
    for row in batch.requests:
        if row.written and row.content is None:
            keys.add(b"x")
        elif row.written:
            found.update(terms.parameter_terms(row), *(terms.key_terms(row, t) for t in row.writes))
    return keys.union(map(_term_key, found))
