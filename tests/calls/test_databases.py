"""Each database client and both ORMs in a real worker. The servers are gone before any question.

A list's causes are worked out from what it says: its request, and the delivery of each SKU in it.
"""

import json
import sqlite3
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from types import SimpleNamespace

import psycopg
import pymongo
import pytest

from tests.replay.support import PATIENT, client
from tests.support import mongo_server, postgres_server
from tests.support.rig import Rig
from tests.support.waiting import wait_until

APP = "tests.calls.apps.stock"
SYSTEMS = {
    **dict.fromkeys(("sqlite", "aiosqlite", "django_sqlite"), "sqlite"),
    **dict.fromkeys(("psycopg2", "psycopg", "psycopg_async", "asyncpg"), "postgresql"),
    **dict.fromkeys(("sqlalchemy", "django"), "postgresql"),
    **dict.fromkeys(("pymongo", "pymongo_async"), "mongodb"),
}
TOPICS = [f"{kind}-{name}" for name in SYSTEMS for kind in ("put", "ask", "list")]
each_client = pytest.mark.parametrize("name", SYSTEMS)


def table(name):
    return "by_django" if name == "django_sqlite" else f"by_{name}"


class Stores:
    """The test's own way to each table."""

    def __init__(self, env):
        self.env = env
        for name, system in SYSTEMS.items():
            if system != "mongodb":
                self.sql(name, f"CREATE TABLE {table(name)} (sku TEXT)")

    def sql(self, name, text):
        file = self.env["STOCK_FILE"] + "2" * (name == "aiosqlite")
        is_file = SYSTEMS[name] == "sqlite"
        db = sqlite3.connect(file) if is_file else psycopg.connect(self.env["STOCK_POSTGRES"])
        with closing(db), db:
            cursor = db.execute(text)
            return cursor.description and cursor.fetchall()

    def count(self, name):
        if SYSTEMS[name] != "mongodb":
            return len(self.sql(name, f"SELECT * FROM {table(name)}"))
        with pymongo.MongoClient(self.env["STOCK_MONGO"]) as own:
            return own.shop[table(name)].count_documents({})


def for_each(work, names=SYSTEMS):
    """Side by side, since each new producer waits half a second for its id."""
    with ThreadPoolExecutor(len(names)) as threads:
        return dict(zip(names, threads.map(work, names), strict=True))


def ask_for_list(rig, name, count):
    [ask] = rig.kafka.produce(rig.named(f"ask-{name}"), ["what is there?"])
    return ask, rig.kafka.read(rig.named(f"list-{name}"), count)[-1]


def deliver_and_list(rig, stores, puts, name):
    for count, numbers in enumerate(([1, 2], [3]), 1):
        skus = [f"{name}-{number}" for number in numbers]
        puts.update(zip(skus, rig.kafka.produce(rig.named(f"put-{name}"), skus), strict=True))
        wait_until(lambda n=numbers[-1]: rig.check() or stores.count(name) == n, name)
        yield ask_for_list(rig, name, count)


@pytest.fixture(scope="module")
def stock(module_rig):
    rig, puts = module_rig, {}
    rig.topics(*TOPICS)
    with (
        postgres_server.postgres() as postgres,
        mongo_server.mongo(rig.folder / "mongo") as mongo,
        Rig(rig.broker, rig.folder) as names_only,
    ):
        file = str(rig.folder / "stock.db")
        env = {"STOCK_FILE": file, "STOCK_POSTGRES": postgres, "STOCK_MONGO": mongo}
        stores = Stores(env)
        rig.env |= env
        serve = rig.serve("-A", APP, env=PATIENT, wait=False)
        worker = rig.worker(APP, env={"FAUST_PROVENANCE_CALLS": "values"}, wait=False)
        names_only.topics(*TOPICS)
        other = names_only.worker(APP, env=env, wait=False)
        worker.wait_ready()
        rounds = for_each(lambda name: list(deliver_and_list(rig, stores, puts, name)))
        other.wait_ready()
        for_each(lambda name: ask_for_list(names_only, name, 1))
        for_each(lambda program: program.stop(), [worker, other])
    for path in rig.folder.glob("stock.db*"):
        path.unlink()
    serve.wait_ready()
    with client(rig) as asker:
        yield SimpleNamespace(
            rig=rig,
            ask=asker,
            puts=puts,
            rounds=rounds,
            lists={name: [record for _, record in pairs] for name, pairs in rounds.items()},
            logs=[worker.output(), serve.output(), other.output()],
            journals=[rig.named("journal"), names_only.named("journal")],
        )


def addresses(entries):
    return {
        f"{entry['topic']}:{entry['partition']}:{offset}"
        for entry in entries
        for first, last in entry["ranges"]
        for offset in range(first, last + 1)
    }


def external(answer):
    return {(e["system"], e["operation"], e["target"]) for e in answer["external"]}


@each_client
def test_why_goes_through_the_table(stock, name):
    assert [len(record.json) for record in stock.lists[name]] == [2, 3]
    for ask, record in stock.rounds[name]:
        answer = stock.ask.why(record.address)
        assert (answer["status"], answer["gaps"]) == ("complete", [])
        causes = {ask, *(stock.puts[sku] for sku in record.json)}
        assert addresses(answer["sources"]) == set(map(str, causes))
        assert external(answer) == {(SYSTEMS[name], "read", table(name))}


@each_client
def test_impact_names_the_write_and_the_lists_that_show_it(stock, name):
    for sku in (f"{name}-1", f"{name}-3"):
        answer = stock.ask.impact(stock.puts[sku])
        assert (answer["status"], answer["gaps"]) == ("complete", [])
        showing = {str(record.address) for record in stock.lists[name] if sku in record.json}
        assert addresses(answer["derived"]) == showing
        assert external(answer) == {(SYSTEMS[name], "write", table(name))}


@each_client
def test_a_written_value_leads_to_its_record(stock, name):
    answer = stock.ask.why(wrote=f"{name}-3")
    assert str(stock.puts[f"{name}-3"]) in addresses(answer["sources"])
    assert {entry["topic"] for entry in answer["sources"]} == {stock.rig.named(f"put-{name}")}


@each_client
def test_verify_needs_no_server(stock, name):
    answer = stock.ask.verify(stock.lists[name][1].address)
    assert answer["verified"], json.dumps(answer)
    assert not list(stock.rig.folder.glob("stock.db*"))


def contents(rig, topic):
    """Its records' bytes, and every zlib stream in them."""
    for record in rig.kafka.read(topic):
        yield (data := record.value or b"")
        for start in range(len(data)):
            with suppress(zlib.error):
                yield zlib.decompressobj().decompress(memoryview(data)[start:])


def test_no_password_or_address_is_recorded(stock):
    rig = stock.rig
    stock.ask.why(stock.lists["asyncpg"][0].address)
    for topic in (*stock.journals, rig.named("calls"), rig.named("answers")):
        found = b"".join(contents(rig, topic))
        assert b"by_asyncpg" in found, f"{topic} is out of this test's sight"
        assert not any(word in found for word in (b"planted-", b"postgresql://", b"mongodb://"))
    assert all("planted-" in server.PASSWORD for server in (postgres_server, mongo_server))
    assert not any("planted-" in log or "cannot follow" in log for log in stock.logs)
