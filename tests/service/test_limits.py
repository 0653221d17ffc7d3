"""Queries that are too large for the service, that take long, or that are running when it dies."""

import asyncio
import json
import shutil
from types import SimpleNamespace

import pytest
from aiokafka.admin import AIOKafkaAdminClient

from provenance_plugin import AsyncClient, Client
from provenance_plugin.formats import tries
from provenance_plugin.formats.answer import new_answer
from provenance_plugin.kafka.cluster import Cluster
from provenance_plugin.kafka.connection import Connection
from provenance_plugin.kafka.topics import create_query_topics
from provenance_plugin.service import queries
from provenance_plugin.service.answerer import Answerer
from provenance_plugin.service.disclosure import Disclosure
from provenance_plugin.settings import Topics
from tests.capture.masks import Sources, addresses
from tests.support.cluster import Message
from tests.support.data import CHECKOUT
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def app(module_rig):
    rig = module_rig
    source, out = rig.topics("in", "out")
    sources = Sources(rig)
    sources.send(source, 2, "a")
    service = rig.serve(env={"FAUST_PROVENANCE_MEMORY_MB": "24"}, wait=False)
    rig.worker("tests.capture.apps.counter")
    rig.kafka.read(out, 2)
    return SimpleNamespace(
        rig=rig, sources=sources, source=source, out=out, service=service.wait_ready()
    )


def answers(rig):
    found = (record.json for record in rig.kafka.read(rig.named("answers")))
    return {answer["id"]: answer for answer in found if "status" in answer}


def counts(rig):
    """How often each query has been begun, as the group's offsets say. By partition and offset."""

    async def committed():  # librdkafka's binding reads past the end of their metadata
        admin = AIOKafkaAdminClient(bootstrap_servers=rig.broker)
        await admin.start()
        try:
            return await admin.list_consumer_group_offsets(rig.named("agent"))
        finally:
            await admin.close()

    return {
        (name.partition, each.offset + at): count
        for name, each in asyncio.run(committed()).items()
        if each.metadata
        for count, times in enumerate(("once", "twice"), 1)
        for at in json.loads(each.metadata)[times]
    }


def test_the_first_format_of_the_counts_opens():
    text = (CHECKOUT / "tests" / "formats" / "tries-1.json").read_text()
    assert tries.from_text(40, text) == {40: 1, 47: 1, 42: 2}
    assert [tries.from_text(40, other) for other in (None, "", "reset", "[]", "7")] == [{}] * 5
    many = tries.to_text(0, dict.fromkeys(range(10**7, 10**7 + 5000), 1) | {10**8: 2})
    assert (len(many) < 4096, tries.from_text(0, many)[10**8]) == (True, 2)


def test_large_records_are_refused_and_the_service_goes_on(app):
    app.rig.kafka.produce(app.out, [b"x" * 900_000] * 30)
    with Client(app.rig.broker, prefix=app.rig.name) as client:
        assert client.why(f"{app.out}:0:1")["exact"]
        refused = client.find(app.out, limit=30)
        assert refused["status"] == "error"
        assert "service's 24 MB" in refused["error"]
        assert len(client.find(app.out, limit=3)["records"]) == 3


def test_a_query_that_was_running_at_two_crashes_is_refused_and_no_other(app):
    rig, first = app.rig, app.service
    end = rig.kafka.ends(app.out)[0]
    query = {"kind": "why", "record": f"{app.out}:0:{end}", "timeout": 60}  # it waits for that
    messages = [Message(query | {"id": f"c{n}"}, partition=n % 2) for n in range(3)]
    sent = {
        address[1:3]: f"c{n}"
        for n, address in enumerate(rig.kafka.produce(rig.named("queries"), messages))
    }
    wait_until(lambda: counts(rig) == dict.fromkeys(sent, 1), "the three to be counted")

    assert first.stop() == 0
    assert counts(rig) == {}
    first.start()
    wait_until(lambda: counts(rig) == dict.fromkeys(sent, 1), "them to be counted again")

    first.kill()
    second = rig.serve()
    found = wait_until(lambda: 2 in (now := counts(rig)).values() and now, "a second try")
    assert sorted(found.values()) == [1, 1, 2]
    blamed = sent[max(found, key=found.get)]

    second.kill()
    shutil.rmtree(first.folder / "data")
    first.start()
    refused = wait_until(lambda: answers(rig).get(blamed), "the refusal")
    assert (refused["status"], "crashed twice" in refused["error"]) == ("error", True)
    app.sources.send(app.source, 1, "n")
    wait_until(lambda: answers(rig).keys() >= {*sent.values()}, "the others' answers")
    for name in {*sent.values()} - {blamed}:
        assert addresses(answers(rig)[name]) == {app.sources.sent[2]}
    wait_until(lambda: counts(rig) == {}, "the counts to go")


async def test_a_long_search_reports_its_progress(app, monkeypatch, caplog, tmp_path):
    """The search is a stand-in, which goes on until the client has heard of it."""
    rig, heard = app.rig, asyncio.Event()
    connection, topics = Connection.to(rig.broker), Topics.named(rig.named("slow"))
    monkeypatch.setattr(queries, "_PROGRESS_SECONDS", 0.05)

    async def search(query):
        answerer._searching(query)["report"](1200, 5000)
        await heard.wait()
        return new_answer(query.id, "complete")

    async with Cluster(connection) as cluster:
        await create_query_topics(cluster, topics)
        answerer = Answerer(SimpleNamespace(), cluster, Disclosure("all"))
        answerer._handle = search
        service = queries.QueryService(answerer, connection, topics, tmp_path, [])
        await service.app.start()
        try:
            async with AsyncClient(rig.broker, prefix=topics.prefix) as client:
                query = {"id": "p", "kind": "find", "select": {"topic": "t"}, "progress": True}
                with caplog.at_level("INFO", "faust_provenance"):
                    asked = asyncio.ensure_future(client.ask(query))
                    said = "Read 1,200 of 5,000 records."
                    await asyncio.to_thread(wait_until, lambda: said in caplog.messages)
                heard.set()
                assert (await asked)["status"] == "complete"
        finally:
            await service.stop()
    *reports, last = (record.json for record in rig.kafka.read(topics.answers))
    assert reports[0] == {"id": "p", "progress": {"read": 1200, "of": 5000}}
    assert (last["status"], answerer.progress) == ("complete", {})
