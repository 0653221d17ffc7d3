"""Puts the service together, and runs it until it is told to stop."""

import asyncio
import signal
from collections.abc import Awaitable
from contextlib import AsyncExitStack

import faust

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.kafka.cluster import Cluster
from provenance_plugin.kafka.topics import check_agent_rights, create_journal, create_query_topics
from provenance_plugin.service import avro, conversion, inferring, website
from provenance_plugin.service.answerer import Answerer
from provenance_plugin.service.call_values import CallFollower
from provenance_plugin.service.disclosure import Disclosure
from provenance_plugin.service.indexer import Indexer
from provenance_plugin.service.parts import Options, Service
from provenance_plugin.service.queries import QueryService
from provenance_plugin.service.replaying import Replayer
from provenance_plugin.service.subjects import Subjects
from provenance_plugin.service.tracing import Tracing
from provenance_plugin.tasks import cancel_all
from provenance_plugin.typed.decoder import Decoder

_STOP_SECONDS = 10


async def serve(options: Options, app: faust.App | None) -> None:
    running = asyncio.ensure_future(_run(options, app))
    stopped = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopped.set)
    await _first(running, stopped.wait())


async def _run(options: Options, app: faust.App | None) -> None:
    async with AsyncExitStack() as exits:
        cluster = await exits.enter_async_context(Cluster(options.connection))
        await create_journal(cluster, options.topics)
        await create_query_topics(cluster, options.topics)
        await check_agent_rights(cluster, options.topics)
        indexer = Indexer(options.connection, options.topics, options.data_dir / "index")
        disclosure = Disclosure(options.values, Decoder(subjects=Subjects(indexer)))
        service = Service(options, Answerer(indexer, cluster, disclosure), exits, app)
        exits.callback(service.answerer.close)
        replayer = Replayer(service)
        trace = Tracing(conversion.start(service), replayer.new_replay).answer
        work = {"why": trace, "impact": trace, "verify": replayer.verify, "whatif": replayer.whatif}
        calls = CallFollower(options, service.answerer)
        calls.start(exits)
        service.answerer.handlers |= {kind: calls.handler(work[kind]) for kind in work}
        service.answerer.handlers["topology"] = replayer.topology
        for part in (inferring, avro, website):
            await part.install(service)
        await _first(indexer.run(), _answer_queries(service))


async def _answer_queries(service: Service) -> None:
    options = service.options
    # A replica takes its share of the queries only when it can answer them.
    await service.answerer.indexer.caught_up.wait()
    queries = QueryService(
        service.answerer,
        options.connection,
        options.topics,
        options.data_dir / "faust",
        service.wires,
    )
    try:
        await queries.app.start()
        if not queries.app.should_stop:
            service.queries = queries
            print(f"Ready. Answering queries from {options.topics.queries}.", flush=True)
        while not queries.app.should_stop:
            await queries.app.sleep(1)
        raise ProvenanceError(
            f"Cannot read {options.topics.queries}: {queries.app.crash_reason!r}. "
            f"Check the cluster, and this user's rights to the group {options.topics.group}."
        )
    finally:
        service.queries = None
        await asyncio.wait([asyncio.ensure_future(queries.stop())], timeout=_STOP_SECONDS)


async def _first(*jobs: Awaitable[object]) -> None:
    """Runs jobs until one ends, then cancels the rest and waits for them."""
    tasks = [asyncio.ensure_future(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
    finally:
        await cancel_all(tasks)
