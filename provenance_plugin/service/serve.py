"""Puts the service together, and runs it until it is told to stop."""

import asyncio
import os
import signal
import threading
from contextlib import AsyncExitStack
from functools import partial

import faust

from provenance_plugin.errors import ProvenanceError, missing_extra
from provenance_plugin.formats.answer import Answer
from provenance_plugin.formats.query import Query
from provenance_plugin.incident.failures import failures
from provenance_plugin.incident.step_view import step_view
from provenance_plugin.kafka.cluster import Cluster
from provenance_plugin.kafka.topics import check_agent_rights, create_journal, create_query_topics
from provenance_plugin.service import avro, conversion, incidents, inferring, website
from provenance_plugin.service.answerer import Answerer
from provenance_plugin.service.call_values import CallFollower, Work
from provenance_plugin.service.disclosure import Disclosure
from provenance_plugin.service.evidence_answers import evidence
from provenance_plugin.service.evidence_keeper import Keeper
from provenance_plugin.service.indexer import Indexer
from provenance_plugin.service.parts import Options, Service
from provenance_plugin.service.queries import QueryService
from provenance_plugin.service.replaying import Replayer
from provenance_plugin.service.subjects import Subjects
from provenance_plugin.service.tracing import Tracing
from provenance_plugin.tasks import cancel_all, first_to_end
from provenance_plugin.typed.decoder import Decoder

_STOP_SECONDS = 10
_EXIT_SECONDS = 20  # Kubernetes waits for 30


async def serve(options: Options, app: faust.App | None) -> None:
    running = asyncio.ensure_future(_run(options, app))
    stopped = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopped.set)
    ending = asyncio.ensure_future(stopped.wait())
    await asyncio.wait([running, ending], return_when=asyncio.FIRST_COMPLETED)
    # Faust's consumer thread waits for a slow broker without end, and Python waits for the thread.
    deadline = threading.Timer(_EXIT_SECONDS, os._exit, [int(not stopped.is_set())])
    deadline.daemon = True
    deadline.start()
    await first_to_end(running, ending)


async def _run(options: Options, app: faust.App | None) -> None:
    async with AsyncExitStack() as exits:
        cluster = await exits.enter_async_context(Cluster(options.connection))
        await create_journal(cluster, options.topics)
        await create_query_topics(cluster, options.topics)
        await check_agent_rights(cluster, options.topics)
        service, _ = _assemble(options, app, cluster, exits)
        for part in (inferring, avro, website):
            await part.install(service)
        if options.archive and options.keep_evidence:
            service.keeper = Keeper(service.answerer, options.archive, options.keep_evidence)
            exits.push_async_callback(cancel_all, [asyncio.create_task(service.keeper.run())])
        await first_to_end(service.answerer.indexer.run(), _answer_queries(service))


async def answer_here(options: Options, app: faust.App, query: Query) -> Answer:
    """With an index of its own. It writes nothing to Kafka, and needs no running service."""
    answers: list[Answer] = []

    async def ask(answerer: Answerer, calls: CallFollower) -> None:
        await answerer.indexer.caught_up.wait()
        await calls.wait_until_level()
        answers.append(await answerer.answer(query))

    async with AsyncExitStack() as exits:
        cluster = await exits.enter_async_context(Cluster(options.connection))
        if not await cluster.topics([options.topics.journal]):
            raise ProvenanceError(
                f"{options.connection} has no topic {options.topics.journal}. "
                "Check the prefix, and that the app has run with capture on."
            )
        service, calls = _assemble(options, app, cluster, exits)
        await first_to_end(service.answerer.indexer.run(), ask(service.answerer, calls))
    return answers[0]


def _assemble(
    options: Options, app: faust.App | None, cluster: Cluster, exits: AsyncExitStack
) -> tuple[Service, CallFollower]:
    indexer = _indexer(options)
    disclosure = Disclosure(options.values, Decoder(subjects=Subjects(indexer)))
    service = Service(options, answerer := Answerer(indexer, cluster, disclosure), exits, app)
    exits.callback(answerer.close)
    replayer = Replayer(service)
    tracing = Tracing(conversion.start(service), replayer.new_replay)
    calls = CallFollower(options, answerer)
    calls.start(exits)
    work: dict[str, Work] = {
        "why": tracing.answer,
        "impact": tracing.answer,
        "verify": replayer.verify,
        "whatif": replayer.whatif,
        "backtest": replayer.backtest,
        "whynot": partial(incidents.whynot, tracing),
        "failures": failures,
        "step": step_view,
        "evidence": partial(evidence, tracing, disclosure.decoder),
    }
    answerer.handlers |= {kind: calls.handler(work[kind]) for kind in work}
    answerer.handlers["erasure"] = incidents.erasure_handler(service, tracing)
    answerer.handlers["topology"] = replayer.topology
    return service, calls


def _indexer(options: Options) -> Indexer:
    if options.archive is None:
        return Indexer(options.connection, options.topics, options.data_dir)
    try:
        from provenance_plugin.service.archive_indexer import ArchiveIndexer
    except ImportError as error:
        raise missing_extra("The archive", "archive") from error
    return ArchiveIndexer(options.connection, options.topics, options.data_dir, options.archive)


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
