"""Records calls' parameters and replies, and writes them to their topic within a memory budget.

A value is spelled as JSON at once, since the app may change it afterwards. A lookup's short texts
cannot change, and wait for their batch to be sealed, where one loop spells them at far less cost.
"""

import asyncio
import secrets
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import faust

from provenance_plugin.calls.adapter import Adapter, Request
from provenance_plugin.capture.recorder import Step
from provenance_plugin.capture.run import Capture, logger
from provenance_plugin.faust_private import hooks
from provenance_plugin.formats import call_values, exact_json
from provenance_plugin.formats.call_values import (
    MAX_VALUE_BYTES,
    spell_lookup,
    spell_part,
    spell_request,
)
from provenance_plugin.formats.calls import VALUES
from provenance_plugin.formats.objects import TooLargeError
from provenance_plugin.formats.topology import PE
from provenance_plugin.kafka.connection import Connection
from provenance_plugin.kafka.topics import journal_config
from provenance_plugin.kafka.writer import TopicWriter
from provenance_plugin.settings import Topics, number_setting
from provenance_plugin.tasks import cancel_all

BATCH_BYTES = 256 << 10
_BATCH_OVERHEAD = 100
_FLUSH_SECONDS = 0.3
_CLOSE_SECONDS = 5
SHORT, LOOKUP_BYTES = 2000, 70
# JSON, or else a lookup's step, number, seq, port, adapter and words, or step, number and reply.
_Row = str | tuple[Any, ...]


class ValueLog:
    """One run's values. It shares the recorder's lock, so its batches end at exact seqs."""

    # The compiled hooks read these.
    __slots__ = ("__dict__", "_calls", "_ports", "_rows", "_size")

    def __init__(self, capture: Capture, key: str, budget_bytes: int) -> None:
        self.lock = capture.recorder.lock
        self.batches: deque[bytes] = deque()
        self._recorder, self._keyed = capture.recorder, call_values.keyed_digest(key)
        self._room = budget_bytes
        self._rows: list[_Row] = []
        self._ports: set[int] = set()
        self._size = self._calls = self._number = self._first = 0

    def begin(self, step: Step, seq: int, adapter: Adapter, request: Request) -> "KeptReply":
        self._calls += 1
        self._ports.add(step.port)
        content = request.reads, request.writes, request.parameters
        digest, text = spell_request(self._keyed, adapter.system, content, request.rest)
        names = f'"{adapter.system}","{adapter.link}",{len(request.writes)}'
        self.add(f'[{step.id},{self._calls},{seq},{step.port},{names},"{digest}",{text}]')
        return KeptReply(self, step.id, self._calls)

    def begin_lookup(self, step: Step, seq: int, adapter: Adapter, words: tuple[str, ...]) -> int:
        self._calls = number = self._calls + 1
        self._ports.add(step.port)
        row = step.id, number, seq, step.port, adapter, words
        self.add(row, LOOKUP_BYTES + 2 * len(words[1]) + len(words[-1]))
        return number

    def end_lookup(
        self, step: Step, number: int, reply: Any, failure: type[BaseException] | None
    ) -> None:
        size = len(reply) if type(reply) in (bytes, str) else 0 if reply is None else SHORT
        if size < SHORT and failure is None:
            with self.lock:
                self.add((step.id, number, reply), LOOKUP_BYTES + 2 * size)
            return
        kept = KeptReply(self, step.id, number)
        if failure is None:
            kept.add(reply)
        kept.end(failure)

    def add(self, row: _Row, size: int = 0) -> None:
        """The caller holds the lock. A row that is not yet spelled has an estimated size."""
        self._rows.append(row)
        self._size += size or len(row)
        if self._size > BATCH_BYTES:
            self._seal()

    def flush(self) -> None:
        """An empty batch tells the service that the steps since the last one lack nothing."""
        with self.lock:
            has_moved = self._number and self._first != self._recorder.seq
            if self._rows or (has_moved and not self.batches):
                self._seal()

    def sent(self) -> None:
        with self.lock:
            self._room += len(self.batches.popleft()) + _BATCH_OVERHEAD

    def _seal(self) -> None:
        """Sheds the batch if there is no room. The numbering then shows the hole."""
        recorder = self._recorder
        span = range(self._first, recorder.seq)
        if self._room > 0:
            pes = {port: recorder.ports[port].pe for port in self._ports}
            data = call_values.pack(recorder.run, self._number, span, pes, self._spelled_rows())
            self._room -= len(data) + _BATCH_OVERHEAD
            self.batches.append(data)
        self._rows, self._ports, self._size = [], set(), 0
        self._number, self._first = self._number + 1, span.stop

    def _spelled_rows(self) -> Iterator[str]:
        for row in self._rows:
            if isinstance(row, str):
                yield row
            elif len(row) == 3:
                yield f'[{row[0]},{row[1]},"",{spell_part(row[2], MAX_VALUE_BYTES)}]'
            else:
                step, number, seq, port, adapter, words = row
                digest, text = spell_lookup(self._keyed, adapter.system, words)
                names = f'"{adapter.system}","{adapter.link}",0'
                yield f'[{step},{number},{seq},{port},{names},"{digest}",{text}]'


class KeptReply:
    """Parts wait for the call's end, so that most replies are one row."""

    __slots__ = ("_log", "_name", "_parts", "_room")

    def __init__(self, log: ValueLog, step: int, number: int) -> None:
        self._log, self._name, self._room = log, f"[{step},{number},", MAX_VALUE_BYTES
        self._parts: str | None = ""  # None once the call has ended

    def add(self, part: object) -> None:
        if self._room < 0:
            return
        try:
            text = spell_part(part, self._room)
        except Exception as error:
            self._room, self._parts = -1, None
            is_large = isinstance(error, TooLargeError)
            self._write(f'"{call_values.TOO_LARGE if is_large else call_values.NOT_PLAIN}"')
            return
        self._room = max(0, self._room - len(text) - 1)
        if self._parts is None:
            self._write(f"null,{text}")
        else:
            self._parts += f",{text}"

    def end(self, failure: type[BaseException] | None) -> None:
        """Only an error's type is kept, since its text can quote a URL or a password."""
        parts, self._parts = self._parts or "", None
        if failure is None:
            self._write(f'""{parts}')
        else:
            self._write(exact_json.dumps(f"{failure.__module__}:{failure.__qualname__}"))

    def _write(self, fields: str) -> None:
        with self._log.lock:
            self._log.add(f"{self._name}{fields}]")


class CallValues:
    """The extension of capture for FAUST_PROVENANCE_CALLS=values."""

    def __init__(self) -> None:
        self._log: ValueLog | None = None
        self._tasks: list[asyncio.Task[None]] = []
        self._is_failing = False
        self._wake = asyncio.Event()

    def check(self, app: faust.App, pes: list[PE]) -> None: ...

    def declared(self) -> dict[str, Any]:
        return {}

    def start(self, capture: Capture) -> None:
        if capture.calls != VALUES:
            return
        capture.call_key = secrets.token_hex(16)
        budget_bytes = int(number_setting("BUDGET_MB", 64, 0.001) * 2**20)
        capture.call_values = self._log = log = ValueLog(capture, capture.call_key, budget_bytes)
        servers, auth = hooks.producer_connection(capture.app)
        connection = Connection(tuple(servers), auth)
        writer = TopicWriter(connection, Topics.named().calls, journal_config(), self._warn)
        sending = asyncio.create_task(self._send(log, writer))
        self._tasks = [sending, asyncio.create_task(self._flush(capture, log, sending))]

    async def stop(self) -> None:
        if (log := self._log) is not None:
            log.flush()
            with suppress(TimeoutError):
                async with asyncio.timeout(_CLOSE_SECONDS):
                    while log.batches and not self._is_failing:
                        self._wake.set()
                        await asyncio.sleep(0.01)
                        log.flush()
        await cancel_all(self._tasks)

    async def _send(self, log: ValueLog, writer: TopicWriter) -> None:
        try:
            while True:
                while log.batches:
                    await writer.send([log.batches[0]])
                    log.sent()
                    self._is_failing = False
                self._wake.clear()
                await self._wake.wait()
        finally:
            await writer.close()

    async def _flush(self, capture: Capture, log: ValueLog, sending: asyncio.Task[None]) -> None:
        """Until the run ends, which may be without `stop` if capture fails."""
        with capture.guard():
            while vars(capture.app).get("provenance_capture") is capture:
                log.flush()
                self._wake.set()
                await asyncio.sleep(_FLUSH_SECONDS)
        sending.cancel()

    def _warn(self, cause: str) -> None:
        if not self._is_failing:
            self._is_failing = True
            logger.warning(
                "Provenance cannot write calls' values to %s: %s. The app and its journal are not "
                "affected. Values wait within the budget, and past it `why --wrote` and replay "
                "will have gaps.",
                Topics.named().calls,
                cause,
            )
