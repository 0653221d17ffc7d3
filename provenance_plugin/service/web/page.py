"""The page's files, and the one endpoint through which it asks."""

import asyncio
from pathlib import Path

from aiohttp import web

from provenance_plugin.formats.answer import MAX_ANSWER_BYTES, Answer, error_answer, to_bytes
from provenance_plugin.formats.query import MAX_QUERY_BYTES, QueryError, parse_query
from provenance_plugin.service.answerer import Answerer

_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}


class PageRoutes:
    def __init__(self, answerer: Answerer) -> None:
        self._answerer = answerer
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
            web.post("/query", self._query),
        ]

    async def _file(self, request: web.Request) -> web.Response:
        name = request.match_info.get("name", "index.html")
        if name not in self._files:
            raise web.HTTPNotFound
        body, kind = self._files[name]
        return web.Response(body=body, content_type=kind, charset="utf-8")

    async def _progress(self, request: web.Request) -> web.Response:
        return web.json_response(self._answerer.progress.get(request.query.get("id", "")))

    async def _query(self, request: web.Request) -> web.Response:
        try:
            query = parse_query(await request.read())
        except web.HTTPRequestEntityTooLarge:
            message = f"The query is over the limit of {MAX_QUERY_BYTES:,} bytes."
            return await _reply(error_answer("", message), 413)
        except QueryError as error:
            return await _reply(error_answer(error.query_id or "", str(error)), 400)
        return await _reply(await self._answerer.answer(query))


async def _reply(answer: Answer, status: int = 200) -> web.Response:
    body = await asyncio.to_thread(to_bytes, answer)
    if len(body) > MAX_ANSWER_BYTES:
        message = (
            f"The answer has {len(body) >> 20} MB, and the limit is {MAX_ANSWER_BYTES >> 20} MB. "
            "Ask again with packed offsets, a depth, or no values."
        )
        body = to_bytes(error_answer(answer["id"], message))
    return web.Response(body=body, status=status, content_type="application/json")
