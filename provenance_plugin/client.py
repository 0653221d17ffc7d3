"""Puts questions to the service, through the query topic."""

import asyncio
import logging
import threading
import uuid
from collections.abc import Coroutine
from datetime import date
from typing import Any, Self, TypeVar

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats import exact_json, frames
from provenance_plugin.formats.answer import Answer
from provenance_plugin.formats.query import DEFAULT_TIMEOUT, MAX_FIND, MAX_TIMEOUT, parse_query
from provenance_plugin.formats.values import as_base64
from provenance_plugin.kafka.connection import Connection
from provenance_plugin.kafka.exchange import Exchange
from provenance_plugin.settings import Topics

_T = TypeVar("_T")
# Beyond a query's own timeout: the service's time limit, and a hand-over between replicas.
_GRACE_SECONDS = 35


class AsyncClient:
    """Use it with `async with`. Methods return the answer as a dict, with its parts merged.

    `timeout` is how long the service waits for the journal to reach a record. A malformed query
    or an unreachable service raises ProvenanceError; `not_found` and `error` are statuses.
    Options are the query's further fields, such as `values=True`, `depth=2` or `rules=False`.
    """

    def __init__(
        self,
        broker: str | None = None,
        *,
        prefix: str | None = None,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> None:
        self._connection = Connection.to(broker)
        self._topics = Topics.named(prefix)
        self._timeout = min(timeout, MAX_TIMEOUT)
        self._exchange: Exchange | None = None

    def _on_progress(self, read: int, total: int) -> None:
        logging.getLogger("faust_provenance").info(
            "Read %s of %s records.", f"{read:,}", f"{total:,}"
        )

    async def __aenter__(self) -> Self:
        exchange = Exchange(self._connection, self._topics)
        exchange.on_progress = self._on_progress
        await exchange.open()
        self._exchange = exchange
        return self

    async def __aexit__(self, *_: object) -> None:
        exchange, self._exchange = self._exchange, None
        if exchange:
            await exchange.close()

    async def why(self, record: object = None, **options: Any) -> Answer:
        """The causes of a record, of a cell (`table` and `key`), or of what an app `wrote`."""
        return await self.ask({"kind": "why", "record": _text(record), **options})

    async def impact(self, record: object = None, **options: Any) -> Answer:
        return await self.ask({"kind": "impact", "record": _text(record), **options})

    async def find(self, topic: str | None = None, **options: Any) -> Answer:
        """A topic's latest records, in `records`. Narrow them by `key`, `time` or `partition`."""
        return await self.ask({"kind": "find", "topic": topic, **options})

    async def verify(self, record: object) -> Answer:
        """Whether replay makes the record again, byte for byte, in `verified`."""
        return await self.ask({"kind": "verify", "record": _text(record)})

    async def whatif(self, record: object = None, **options: Any) -> Answer:
        """What changes if an input has another `value`, or with `drop=True` never came."""
        return await self.ask({"kind": "whatif", "record": _text(record), **options})

    async def erasure(self, **options: Any) -> Answer:
        """All that was derived from the records that `select` or `records` names."""
        return await self.ask({"kind": "erasure", **options})

    async def whynot(self, record: object, topic: str) -> Answer:
        """Where a record stopped on its way to a topic, in `stopped`."""
        return await self.ask({"kind": "whynot", "record": _text(record), "topic": topic})

    async def failures(self, **options: Any) -> Answer:
        return await self.ask({"kind": "failures", **options})

    async def backtest(self, **options: Any) -> Answer:
        """What the service's code would have sent for a selection, against what was sent."""
        return await self.ask({"kind": "backtest", **options})

    async def step(self, record: object) -> Answer:
        """What the step that sent a record, or that a reference names, read, wrote and sent."""
        return await self.ask({"kind": "step", "record": _text(record)})

    async def evidence(self, record: object) -> Answer:
        """A `why`, with the records, cells, calls, rules and code that an evidence file holds."""
        return await self.ask({"kind": "evidence", "record": _text(record)})

    async def dataframe(self, answer: Answer, field: str | None = None) -> Any:
        """An answer's records, or the list that `field` names, as a pandas DataFrame."""
        rows = frames.rows_of(answer, field)
        for topic, partition, ranges, wanting in frames.lacking_values(rows):
            found = await self.find(topic, partition=partition, ranges=ranges, limit=MAX_FIND)
            if found["status"] == "error":
                raise ProvenanceError(found["error"])
            for record in found.get("records") or ():
                for row in wanting[record["offset"]]:
                    row.update(record)
        return frames.to_dataframe(rows)

    async def topology(self) -> Answer:
        return await self.ask({"kind": "topology"})

    async def ask(self, query: dict[str, Any]) -> Answer:
        """Sends a query of any kind. It gets an id if it has none."""
        fields = {"id": uuid.uuid4().hex, "timeout": self._timeout, **query}
        if isinstance(records := fields.get("records"), list | tuple):
            fields["records"] = list(map(_text, records))
        data = exact_json.dumps(fields, default=_as_json).encode()
        checked = parse_query(data)
        if self._exchange is None:
            raise ProvenanceError("The client is not connected. Use it in a `with` block.")
        # A selection's search has a time limit of its own.
        grace = _GRACE_SECONDS * (2 if checked.select else 1)
        return await self._exchange.ask(checked.id, data, checked.timeout + grace)


class Client:
    """AsyncClient's blocking twin. Use it with `with`, from any number of threads."""

    def __init__(
        self,
        broker: str | None = None,
        *,
        prefix: str | None = None,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> None:
        self._client = AsyncClient(broker, prefix=prefix, timeout=timeout)
        self._loop: asyncio.AbstractEventLoop | None = None

    def __enter__(self) -> Self:
        # A loop of its own, so that it also works where one is running, as in a notebook.
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        try:
            self._wait(self._client.__aenter__())
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if loop := self._loop:
            self._wait(self._client.__aexit__())
            self._loop = None
            loop.call_soon_threadsafe(loop.stop)
            self._thread.join()
            loop.close()

    def why(self, record: object = None, **options: Any) -> Answer:
        return self._wait(self._client.why(record, **options))

    def impact(self, record: object = None, **options: Any) -> Answer:
        return self._wait(self._client.impact(record, **options))

    def find(self, topic: str | None = None, **options: Any) -> Answer:
        return self._wait(self._client.find(topic, **options))

    def verify(self, record: object) -> Answer:
        return self._wait(self._client.verify(record))

    def whatif(self, record: object = None, **options: Any) -> Answer:
        return self._wait(self._client.whatif(record, **options))

    def erasure(self, **options: Any) -> Answer:
        return self._wait(self._client.erasure(**options))

    def whynot(self, record: object, topic: str) -> Answer:
        return self._wait(self._client.whynot(record, topic))

    def failures(self, **options: Any) -> Answer:
        return self._wait(self._client.failures(**options))

    def backtest(self, **options: Any) -> Answer:
        return self._wait(self._client.backtest(**options))

    def step(self, record: object) -> Answer:
        return self._wait(self._client.step(record))

    def evidence(self, record: object) -> Answer:
        return self._wait(self._client.evidence(record))

    def dataframe(self, answer: Answer, field: str | None = None) -> Any:
        return self._wait(self._client.dataframe(answer, field))

    def topology(self) -> Answer:
        return self._wait(self._client.topology())

    def ask(self, query: dict[str, Any]) -> Answer:
        return self._wait(self._client.ask(query))

    def _wait(self, call: Coroutine[Any, Any, _T]) -> _T:
        if self._loop is None:
            call.close()
            raise ProvenanceError("The client is not connected. Use it in a `with` block.")
        future = asyncio.run_coroutine_threadsafe(call, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()


def _text(record: object) -> str | None:
    return None if record is None else str(record)


def _as_json(value: object) -> object:
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, uuid.UUID):
        return str(value)
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return as_base64(value)
    if as_fields := getattr(value, "to_representation", None):  # a Faust model
        return as_fields()
    raise ProvenanceError(f"A query holds only JSON, and cannot hold a {type(value).__name__}.")
