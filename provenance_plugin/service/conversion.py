"""Sets up how records become elements for rules, and converts ruled topics ahead of queries."""

import asyncio
import logging
import threading
from functools import partial

from provenance_plugin.errors import ProvenanceError, quoted
from provenance_plugin.formats.records import Record
from provenance_plugin.kafka.blocking import BlockingRecords
from provenance_plugin.rules.apply.proactive import convert_ahead
from provenance_plugin.rules.apply.reader import Conversion
from provenance_plugin.rules.elements import Binding, Row
from provenance_plugin.rules.language.evaluate import SCAN_LIMIT, Unreadable
from provenance_plugin.service.answerer import Answerer
from provenance_plugin.service.parts import Service
from provenance_plugin.settings import number_setting, text_setting, variable
from provenance_plugin.typed.bindings import declared_functions
from provenance_plugin.typed.decoder import Decoder
from provenance_plugin.typed.errors import BadRecordError

logger = logging.getLogger("faust_provenance")

_REST_SECONDS = 0.5


def start(service: Service) -> Conversion:
    mode = text_setting("CONVERSION", "proactive").lower()
    if mode not in ("proactive", "reactive"):
        raise ProvenanceError(
            f"{variable('CONVERSION')} is {quoted(mode)}. Set it to proactive or reactive."
        )
    limit = int(number_setting("SCAN_LIMIT", SCAN_LIMIT, 1))
    functions = declared_functions(service.app) if service.app else {}
    disclosure = service.answerer.disclosure
    conversion = Conversion(partial(decode, disclosure.decoder), functions, limit, disclosure.shows)
    if mode == "proactive":
        stopping = threading.Event()
        task = asyncio.create_task(_convert_ahead(conversion, service.answerer, stopping))
        service.exits.push_async_callback(asyncio.wait, [task], timeout=2 * _REST_SECONDS)
        service.exits.callback(stopping.set)
    return conversion


def decode(decoder: Decoder, record: Record, binding: Binding | None) -> Row:
    try:
        return decoder.row(record, binding)
    except BadRecordError as error:
        return Row(record.offset, record.key, record.timestamp_ms / 1000, Unreadable(str(error)))


async def _convert_ahead(
    conversion: Conversion, answerer: Answerer, stopping: threading.Event
) -> None:
    """Queries come first: it pauses for them, and they read for themselves what it has not."""
    loop, position = asyncio.get_running_loop(), None

    def may_go_on() -> bool:
        return not (stopping.is_set() or answerer.running)

    while not stopping.is_set():
        await asyncio.sleep(_REST_SECONDS / 10 if position is None else _REST_SECONDS)
        if not answerer.indexer.caught_up.is_set():
            continue
        try:
            index, records = answerer.indexer.reader, BlockingRecords(answerer.cluster, loop)
            if index.progress.steps != position:
                done = await asyncio.to_thread(convert_ahead, conversion, index, records, may_go_on)
                position = index.progress.steps if done else None
        except ProvenanceError as error:
            logger.debug("Proactive conversion will try again. %s", error)
            position = -1
        except Exception:
            logger.exception(
                "Proactive conversion has failed. Queries will convert for themselves."
            )
            return
