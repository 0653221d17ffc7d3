"""The page's files, and the endpoints through which it asks."""

import asyncio
from pathlib import Path

from aiohttp import web

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats.answer import MAX_ANSWER_BYTES, Answer, error_answer, to_bytes
from provenance_plugin.formats.query import MAX_QUERY_BYTES, QueryError, parse_query
from provenance_plugin.service.answerer import Answerer
from provenance_plugin.service.web.download import spreadsheet

_KAFKA_SECONDS = 3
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

    async def _query(self, request: web.Request) -> web.Response:
        try:
            query = parse_query(await request.read())
        except web.HTTPRequestEntityTooLarge:
            message = f"The query is over the limit of {MAX_QUERY_BYTES:,} bytes."
            return await _reply(error_answer("", message), 413)
        except QueryError as error:
            return await _reply(error_answer(error.query_id or "", str(error)), 400)
        answer = await self._answerer.answer(query)
        if request.path == "/query" or answer["error"]:
            return await _reply(answer)
        try:
            body = await spreadsheet(answer, self._answerer)
        except ProvenanceError as error:
            return await _reply(error_answer(query.id, str(error)))
        return web.Response(body=body, content_type="text/csv", charset="utf-8")


async def _reply(answer: Answer, status: int = 200) -> web.Response:
    body = await asyncio.to_thread(to_bytes, answer)
    if len(body) > MAX_ANSWER_BYTES:
        message = (
            f"The answer has {len(body) >> 20} MB, and the limit is {MAX_ANSWER_BYTES >> 20} MB. "
            "Ask again with packed offsets, a depth, or no values."
        )
        body = to_bytes(error_answer(answer["id"], message))
    return web.Response(body=body, status=status, content_type="application/json")
