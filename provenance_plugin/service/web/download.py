"""A trace as the file that the command's `--format csv` writes, with its records' values."""

import asyncio
import io
from typing import Any

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats.address import is_channel
from provenance_plugin.formats.answer import MAX_ANSWER_BYTES, Answer
from provenance_plugin.formats.query import MAX_FIND, query_from_fields
from provenance_plugin.render.spreadsheet import write_csv
from provenance_plugin.service.answerer import Answerer


async def spreadsheet(answer: Answer, answerer: Answerer) -> bytes:
    if answer["kind"] not in ("why", "impact"):
        raise ProvenanceError("Only a why or an impact can be had as CSV. Post others to /query.")
    loop, file = asyncio.get_running_loop(), io.StringIO()

    def fetch(topic: str, partition: int, ranges: list[list[int]]) -> list[dict[str, Any]]:
        if file.tell() > MAX_ANSWER_BYTES:
            raise ProvenanceError(
                f"The file is over the limit of {MAX_ANSWER_BYTES >> 20} MB. "
                "The command writes one of any size."
            )
        if is_channel(topic):
            return []
        place = {"topic": topic, "partition": partition, "ranges": ranges, "limit": MAX_FIND}
        query = query_from_fields({"id": answer["id"], "kind": "find", **place})
        found = asyncio.run_coroutine_threadsafe(answerer.answer(query), loop).result()
        if found["status"] == "error":
            raise ProvenanceError(found["error"])
        return list(found["records"])

    await asyncio.to_thread(write_csv, answer, file, fetch)
    return file.getvalue().encode(errors="backslashreplace")
