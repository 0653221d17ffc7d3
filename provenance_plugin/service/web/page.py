"""The page's files, and the endpoints through which it asks."""

import asyncio
from pathlib import Path

from aiohttp import web

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats import evidence_file
from provenance_plugin.formats.answer import MAX_ANSWER_BYTES, Answer, error_answer, to_bytes
from provenance_plugin.formats.query import MAX_QUERY_BYTES, Query, QueryError, parse_query
from provenance_plugin.service.answerer import Answerer
from provenance_plugin.service.web.download import spreadsheet

_KAFKA_SECONDS = 3
_SEND_SECONDS, _SEND_BYTES = 120, 1 << 16
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}


class PageRoutes:
    def __init__(self, answerer: Answerer, journal: str) -> None:
        self._answerer, self._journal = answerer, journal
        # Requests are looked up here, so no path from a request ever reaches the file system.
        self._files = {
            file.name: (file.read_bytes(), _TYPES[file.suffix])
            for file in Path(__file__).with_name("static").iterdir()
            if file.suffix in _TYPES
        }

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/", self._file),
            web.get("/static/{name}", self._file),
            web.get("/progress", self._progress),
            web.get("/kafka", self._kafka),
            web.post("/query", self._query),
            web.post("/csv", self._query),
            web.post("/evidence", self._query),
        ]

    async def _file(self, request: web.Request) -> web.Response:
        name = request.match_info.get("name", "index.html")
        if name not in self._files:
            raise web.HTTPNotFound
        body, kind = self._files[name]
        return web.Response(body=body, content_type=kind, charset="utf-8")

    async def _progress(self, request: web.Request) -> web.Response:
        return web.json_response(self._answerer.progress.get(request.query.get("id", "")))

    async def _kafka(self, _: web.Request) -> web.Response:
        """The index answers without Kafka, so the topology alone cannot tell that it is down."""
        fault = None
        try:
            async with asyncio.timeout(_KAFKA_SECONDS):
                await self._answerer.cluster.topics([self._journal], denied_ok=True)
        except (TimeoutError, ProvenanceError):
            fault = "Whether workers are running is not known, and records cannot be read."
        return web.json_response({"fault": fault})

    async def _query(self, request: web.Request) -> web.StreamResponse:
        try:
            query = parse_query(await request.read())
        except web.HTTPRequestEntityTooLarge:
            message = f"The query is over the limit of {MAX_QUERY_BYTES:,} bytes."
            return _refusal(error_answer("", message), 413)
        except QueryError as error:
            return _refusal(error_answer(error.query_id or "", str(error)), 400)
        with self._answerer.budget.account() as account:
            body, kind = await self._answered(query, request.path)
            account.settle(len(body))
            return await _sent(request, body, kind)

    async def _answered(self, query: Query, path: str) -> tuple[bytes, str]:
        answer = await self._answerer.answer(query)
        if path == "/csv" and not answer["error"]:
            try:
                return await spreadsheet(answer, self._answerer), "text/csv; charset=utf-8"
            except ProvenanceError as error:
                answer = error_answer(query.id, str(error))
        if path == "/evidence" and answer["kind"] == "evidence" and not answer["error"]:
            return await asyncio.to_thread(evidence_file.encode, answer), "application/octet-stream"
        return await _encoded(answer), "application/json"


async def _sent(request: web.Request, body: bytes, kind: str) -> web.StreamResponse:
    """Before the account closes, or a slow reader would leave its answer in memory uncharged."""
    response = web.StreamResponse(headers={"Content-Type": kind})
    response.content_length = len(body)
    try:
        async with asyncio.timeout(_SEND_SECONDS):
            await response.prepare(request)
            for at in range(0, len(body), _SEND_BYTES):
                await response.write(body[at : at + _SEND_BYTES])
    except (TimeoutError, ConnectionError):
        if request.transport:
            request.transport.abort()
    return response


def _refusal(answer: Answer, status: int) -> web.Response:
    return web.Response(body=to_bytes(answer), status=status, content_type="application/json")


async def _encoded(answer: Answer) -> bytes:
    body = await asyncio.to_thread(to_bytes, answer)
    if len(body) > MAX_ANSWER_BYTES:
        message = (
            f"The answer has {len(body) >> 20} MB, and the limit is {MAX_ANSWER_BYTES >> 20} MB. "
            "Ask again with packed offsets, a depth, or no values."
        )
        body = to_bytes(error_answer(answer["id"], message))
    return body
