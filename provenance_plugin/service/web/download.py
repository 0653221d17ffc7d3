"""A trace as the file that the command's `--format csv` writes, with its records' values."""

import io
from functools import partial
from typing import Any

from provenance_plugin import memory
from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats.address import is_channel
from provenance_plugin.formats.answer import MAX_ANSWER_BYTES, Answer
from provenance_plugin.formats.query import MAX_FIND, query_from_fields
from provenance_plugin.render.spreadsheet import write_csv
from provenance_plugin.service.answerer import Answerer
from provenance_plugin.service.finding import find
from provenance_plugin.trace.context import TraceContext

_COPIES = 6  # the buffer has four bytes to a letter, and then come the text and its bytes


async def spreadsheet(answer: Answer, answerer: Answerer) -> bytes:
    if answer["kind"] not in ("why", "impact"):
        raise ProvenanceError("Only a why or an impact can be had as CSV. Post others to /query.")
    return await answerer.in_thread(partial(_written, answer, answerer))


def _written(answer: Answer, answerer: Answerer, context: TraceContext) -> bytes:
    file, drop_page = io.StringIO(), answerer.budget.checkpoint()

    def fetch(topic: str, partition: int, ranges: list[list[int]]) -> list[dict[str, Any]]:
        if file.tell() > MAX_ANSWER_BYTES:
            raise ProvenanceError(
                f"The file is over the limit of {MAX_ANSWER_BYTES >> 20} MB. "
                "The command writes one of any size."
            )
        drop_page()
        memory.keep(_COPIES * file.tell())
        if is_channel(topic):
            return []
        place = {"topic": topic, "partition": partition, "ranges": ranges, "limit": MAX_FIND}
        query = query_from_fields({"id": answer["id"], "kind": "find", **place})
        return list(find(query, context.kafka, answerer.disclosure, answerer.seconds)["records"])

    write_csv(answer, file, fetch)
    return file.getvalue().encode(errors="backslashreplace")
