"""The Faust app that reads the query topic and writes the answers."""

import asyncio
import logging
import time
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import faust
from faust.auth import OAuthCredentials
from faust.types import EventT

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats.answer import Answer, error_answer, split, to_bytes
from provenance_plugin.formats.query import Query, QueryError, parse_query
from provenance_plugin.kafka.connection import Connection
from provenance_plugin.service.answerer import Answerer
from provenance_plugin.service.crashes import CrashedTwiceError, Crashes, HeldPartition
from provenance_plugin.settings import Topics
from provenance_plugin.tasks import cancel_all

logger = logging.getLogger("faust_provenance")

_PROGRESS_SECONDS = 1.0


class Wire(Protocol):
    """One encoding of queries. A query is answered in the encoding that it came in."""

    def accepts(self, data: bytes | None, headers: dict[str, bytes]) -> bool: ...

    async def read(self, data: bytes | None, headers: dict[str, bytes]) -> Query:
        """Raises QueryError."""

    async def write(self, parts: list[Answer]) -> list[bytes]: ...


class JsonWire:
    def accepts(self, data: bytes | None, headers: dict[str, bytes]) -> bool:
        return True

    async def read(self, data: bytes | None, headers: dict[str, bytes]) -> Query:
        return parse_query(data)

    async def write(self, parts: list[Answer]) -> list[bytes]:
        return [to_bytes(part) for part in parts]


class _App(faust.App):
    provenance_exempt = True


class QueryService:
    def __init__(
        self,
        answerer: Answerer,
        connection: Connection,
        topics: Topics,
        folder: Path,
        wires: list[Wire],
    ) -> None:
        self.unanswerable = 0
        self._stopping = False
        # aiokafka would put parts for several partitions into one request, however large.
        self._sending = asyncio.Lock()
        self._answerer = answerer
        self._wires = [*wires, JsonWire()]
        self._tasks: set[asyncio.Task[None]] = set()
        self.app = app = _App(
            topics.group,
            broker=[f"kafka://{server}" for server in connection.servers],
            broker_credentials=_credentials(connection),
            # Faust lets variables such as BROKER_URL, meant for the user's app, override arguments.
            env={},
            datadir=folder,
            broker_session_timeout=10,
            broker_heartbeat_interval=1,
            broker_commit_interval=1,
            stream_recovery_delay=0.05,
            stream_wait_empty=False,
            topic_allow_declare=False,
            topic_disable_leader=True,
            web_enabled=False,
        )
        raw: dict[str, Any] = {"key_serializer": "raw", "value_serializer": "raw"}
        self._answers = app.topic(topics.answers, **raw)
        queries = app.topic(topics.queries, schema=_Untouched(allow_empty=True))
        app.agent(queries, name="answer")(self._read)
        self.crashes = Crashes(app, answerer.cluster, topics)

    async def stop(self) -> None:
        """Leaves the queries in hand unacknowledged, so that another replica answers them."""
        self._stopping = True
        for task in self._tasks:
            task.cancel()
        await self.crashes.leave()
        await self.app.stop()

    async def _read(self, stream: Any) -> None:
        # A query is acknowledged once it is answered, so a replica that dies leaves it to another.
        unacked = stream.noack()
        async for event in unacked.events():
            held = await self.crashes.take(event.message.partition, event.message.offset)
            if self._stopping:
                continue
            task = asyncio.create_task(self._serve(unacked, event, held))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _serve(self, stream: Any, event: EventT[Any], held: HeldPartition) -> None:
        try:
            await self._reply(event.message, held)
        except Exception:
            logger.exception("Could not answer the query at offset %d.", event.message.offset)
        self.crashes.answered(held, event.message.offset)
        await stream.ack(event)

    async def _reply(self, message: Any, held: HeldPartition) -> None:
        data, headers, came_at = message.value, dict(message.headers or ()), time.monotonic()
        wire = next(wire for wire in self._wires if wire.accepts(data, headers))
        try:
            query = await wire.read(data, headers)
        except QueryError as error:
            if error.query_id is None:
                self.unanswerable += 1
                if self.unanswerable & self.unanswerable - 1 == 0:  # ever more rarely
                    logger.warning(
                        "Skipped a query with no id (%d so far). %s", self.unanswerable, error
                    )
                return
            refusal = error_answer(error.query_id, str(error))
            await self._send(error.query_id, await _encoded(refusal, wire))
            return
        try:
            async with self.crashes.trying(held, message.offset):
                if message.offset in held.crashes:  # it has done some of its waiting in line
                    waited = time.monotonic() - came_at
                    query = replace(query, timeout=max(0, query.timeout - waited))
                with self._answerer.budget.account() as account:
                    payloads = await _encoded(await self._answer(query, wire), wire)
                    account.settle(sum(map(len, payloads)))
                    await self._send(query.id, payloads)
        except CrashedTwiceError as error:
            logger.error("Refused the query %r, which was running at two crashes.", query.id)
            refusal = error_answer(query.id, str(error)) | {"kind": query.kind}
            await self._send(query.id, await _encoded(refusal, wire))

    async def _answer(self, query: Query, wire: Wire) -> Answer:
        if not (query.progress and isinstance(wire, JsonWire)):
            return await self._answerer.answer(query)
        reporting = asyncio.create_task(self._report(query.id))
        try:
            return await self._answerer.answer(query)
        finally:
            await cancel_all([reporting])

    async def _report(self, query_id: str) -> None:
        while True:
            await asyncio.sleep(_PROGRESS_SECONDS)
            if progress := self._answerer.progress.get(query_id):
                await self._send(query_id, [to_bytes({"id": query_id, "progress": progress})])

    async def _send(self, query_id: str, payloads: list[bytes]) -> None:
        key = query_id.encode(errors="backslashreplace")
        for payload in payloads:
            # Faust prints a traceback if a send's future is cancelled, as it would be at shutdown.
            async with self._sending:
                await asyncio.shield(await self._answers.send(key=key, value=payload))


async def _encoded(answer: Answer, wire: Wire) -> list[bytes]:
    try:
        return await wire.write(await asyncio.to_thread(split, answer))
    except ProvenanceError as error:
        return await wire.write([error_answer(answer["id"], str(error))])


class _Untouched(faust.Schema):  # type: ignore[type-arg]  # plain in older Faust
    """Leaves bytes as they are, so that nothing on the topic is decoded by Faust."""

    def loads_key(self, app: Any, message: Any, **_: Any) -> Any:
        return message.key

    def loads_value(self, app: Any, message: Any, **_: Any) -> Any:
        return message.value


def _credentials(connection: Connection) -> Any:
    auth = connection.auth
    if provider := auth.get("sasl_oauth_token_provider"):
        return OAuthCredentials(oauth_cb=provider, ssl_context=auth.get("ssl_context"))
    if "sasl_mechanism" in auth:
        return faust.SASLCredentials(
            username=auth["sasl_plain_username"],
            password=auth["sasl_plain_password"],
            mechanism=auth["sasl_mechanism"],
            ssl_context=auth.get("ssl_context"),
        )
    return faust.SSLCredentials(auth["ssl_context"]) if "ssl_context" in auth else None
