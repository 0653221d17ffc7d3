"""The three clients of PostgreSQL and SQLAlchemy, with a listener in this process.

Each piece of work runs unheard, then recorded, and then replayed with an address of no server.
"""

import inspect
import io
from datetime import UTC, datetime

import asyncpg
import psycopg
import psycopg2
import psycopg2.extras
import psycopg2.pool
import psycopg2.sql
import psycopg_pool
import pytest
import sqlalchemy as sa
from psycopg.rows import dict_row, namedtuple_row
from psycopg.types.json import Jsonb
from sqlalchemy.ext.asyncio import create_async_engine

from provenance_plugin.calls import builtin
from provenance_plugin.local.process import free_port
from tests.calls.heard import NoReplyError, Recording, Replaying, listening, step
from tests.support.postgres_server import PASSWORD, postgres

MOMENT = datetime(2024, 5, 6, 7, 8, tzinfo=UTC)
TYPES = """SELECT 1.50::numeric AS n, '2024-05-06 07:08Z'::timestamptz AS t, '1 day'::interval AS i,
    ARRAY[1, 2] AS a, '{"k": [1]}'::jsonb AS j, 'é' AS s, NULL AS z, true AS z,
    'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'::uuid AS u FROM t LIMIT 1"""
NEW_USER = "CREATE USER someone PASSWORD 'hunter2' AND"


@pytest.fixture(scope="module")
def url():
    with postgres() as address:
        yield address


def reset(url):
    with psycopg.connect(url) as db:
        db.execute("DROP TABLE IF EXISTS t, u")
        db.execute("CREATE TABLE t (id serial, k text UNIQUE, v jsonb); CREATE TABLE u (k text)")
        db.execute("INSERT INTO t (k) VALUES ('y'), ('z')")


class OldStyle(psycopg2.extensions.cursor):
    def execute(self, sql, args=None):
        psycopg2.extensions.cursor.execute(self, sql, args)


class Mine(psycopg2.extensions.connection):
    pass


def with_psycopg2(url):
    pool = psycopg2.pool.SimpleConnectionPool(1, 2, url, connection_factory=Mine)
    db = pool.getconn()
    seen = [isinstance(db, Mine)]
    psycopg2.extras.register_uuid(conn_or_curs=db)
    with db, db.cursor() as c:
        c.execute(
            "INSERT INTO t (k, v) VALUES (%s, %s) RETURNING id", ("a", psycopg2.extras.Json([1]))
        )
        seen += [c.fetchone(), c.rowcount, c.statusmessage]
        c.executemany("INSERT INTO t (k) VALUES (%s)", ((k,) for k in "bc"))
        psycopg2.extras.execute_values(c, "INSERT INTO t (k) VALUES %s", [("d'",), ("e",)])
        c.copy_from(io.StringIO("p\nq\n"), "u")
        c.execute(
            psycopg2.sql.SQL("SELECT k FROM {} ORDER BY k").format(psycopg2.sql.Identifier("u"))
        )
        seen += [c.description[0].name, c.fetchmany(1), list(c), c.fetchone()]
        c.execute(TYPES)
        seen.append(c.fetchall())
        c.execute("SELECT 'ab'::bytea")
        seen.append(c.fetchone()[0].tobytes())
    extras = psycopg2.extras
    for factory in (extras.RealDictCursor, extras.DictCursor, extras.NamedTupleCursor, OldStyle):
        for name in (None, "on_the_server"):
            with db.cursor(name, cursor_factory=factory) as c:
                c.execute("SELECT id, k FROM t ORDER BY id")
                seen += [isinstance(c, factory), repr(c.fetchone()), repr(list(c))]
    for text in ("INSERT INTO t (k) VALUES ('a')", NEW_USER):
        try:
            db.cursor().execute(text)
        except psycopg2.Error as error:
            seen.append(type(error))
            db.rollback()
    pool.putconn(db)
    pool.closeall()
    return seen


def with_psycopg(url):
    with psycopg_pool.ConnectionPool(url, min_size=1) as pool, pool.connection() as db:
        c = db.execute("INSERT INTO t (k, v) VALUES (%s, %s) RETURNING id", ("a", Jsonb([1])))
        seen = [c.fetchone(), c.rowcount, c.statusmessage]
        with db.transaction(), db.transaction():
            c.executemany("INSERT INTO t (k) VALUES (%s)", ((k,) for k in "bc"))
        seen.append(c.rowcount)
        c.executemany(
            "INSERT INTO t (k) VALUES (%s) RETURNING id", [("d",), ("e",)], returning=True
        )
        seen += [c.fetchall(), c.nextset(), c.fetchall()]
        with c.copy("COPY u FROM STDIN") as copy:
            copy.write_row(["p"])
            copy.write("q\n")
        seen.append(c.rowcount)
        query = psycopg.sql.SQL("SELECT k FROM {} WHERE k > {} ORDER BY k")
        query = query.format(psycopg.sql.Identifier("u"), "'")
        seen += [query.as_string(db), db.cursor(row_factory=dict_row).execute(query).fetchall()]
        db.execute("SET TIME ZONE 'Asia/Tokyo'")
        seen += [repr(db.execute(TYPES, binary=binary).fetchall()) for binary in (False, True)]
        seen.append(list(c.stream("SELECT k FROM u ORDER BY k")))
        seen.append(psycopg.ClientCursor(db).mogrify("SELECT %s, %s", ["a", MOMENT]))
        with db.cursor("on_the_server", row_factory=namedtuple_row) as c:
            c.execute("SELECT id, k FROM t ORDER BY id")
            seen += [c.fetchone().k, c.fetchmany(2), list(c)]
        for text in ("INSERT INTO t (k) VALUES ('a')", NEW_USER):
            try:
                with db.transaction():
                    db.execute(text)
            except psycopg.Error as error:
                seen.append(type(error))
    return seen


async def with_async_psycopg(url):
    pool = psycopg_pool.AsyncConnectionPool(url, min_size=1, open=False)
    async with pool, pool.connection() as db, db.cursor() as c:
        await c.executemany("INSERT INTO t (k) VALUES (%s)", [("a",), ("b",)])
        async with c.copy("COPY u FROM STDIN") as copy:
            await copy.write_row(["p"])
        seen = [await (await db.execute("SELECT k FROM u")).fetchall()]
        seen.append([row async for row in c.stream("SELECT k FROM t ORDER BY k")])
        async with db.cursor("on_the_server") as named:
            await named.execute("SELECT k FROM t ORDER BY k")
            seen.append([row async for row in named])
    return seen


async def with_asyncpg(url):
    async with asyncpg.create_pool(url, min_size=1, max_size=2) as pool:
        seen = [await pool.fetchval("INSERT INTO t (k) VALUES ($1) RETURNING id", "a")]
        seen.append(await pool.execute("UPDATE t SET v = '1' WHERE k > $1", "b"))
        await pool.executemany("INSERT INTO t (k) VALUES ($1)", ((k,) for k in "bc"))
        row = await pool.fetchrow(TYPES)
        seen += [list(row.items()), row["n"]]
        async with pool.acquire() as db, db.transaction():
            seen.append(await db.copy_records_to_table("u", records=[("p",)]))
            seen.append(await db.copy_to_table("u", source=io.BytesIO(b"q\n")))
            prepared = await db.prepare("SELECT k FROM u WHERE k > $1 ORDER BY k")
            seen += [prepared.get_attributes(), repr(await prepared.fetch(""))]
            rows = db.cursor("SELECT k FROM t ORDER BY k", prefetch=2)
            seen.append([row["k"] async for row in rows])
            seen.append(repr(await (await prepared.cursor("")).fetch(1)))
            for text in ("INSERT INTO t (k) VALUES ('a')", NEW_USER):
                try:
                    async with db.transaction():
                        await db.execute(text)
                except asyncpg.PostgresError as error:
                    seen.append(type(error))
    return seen


T = sa.Table("t", sa.MetaData(), sa.Column("id", sa.Integer, primary_key=True), sa.Column("k"))


def through_sqlalchemy(db):
    seen = [db.execute(T.insert().values(k=sa.literal("a"))).inserted_primary_key]
    db.execute(sa.text("INSERT INTO u VALUES (:k)"), [{"k": "p"}, {"k": "q"}])
    with db.begin_nested():
        seen.append(db.execute(sa.text("UPDATE u SET k = k || '!'")).rowcount)
    seen.append(db.execute(sa.text("SELECT k FROM u ORDER BY k")).mappings().all())
    return [*seen, db.execute(T.select().order_by(T.c.id)).all()]


def sqlalchemy_on(driver):
    def blocking(url):
        engine = sa.create_engine(url.replace(":", f"+{driver}:", 1), pool_pre_ping=True)
        with step(None):  # the worker connected in an earlier step, and a replay does so in this
            if PASSWORD in url:
                engine.connect().close()
        with engine.begin() as db:
            seen = through_sqlalchemy(db)
        engine.dispose()
        return seen

    async def awaiting(url):
        engine = create_async_engine(url.replace(":", f"+{driver}:", 1), pool_pre_ping=True)
        with step(None):
            if PASSWORD in url:
                await (await engine.connect()).close()
        async with engine.begin() as db:
            seen = await db.run_sync(through_sqlalchemy)
        await engine.dispose()
        return seen

    work = awaiting if "async" in driver else blocking
    return pytest.param(work, id=f"sqlalchemy on {driver}")


async def done(work, url):
    result = work(url)
    return await result if inspect.isawaitable(result) else result


def nowhere():
    return f"postgresql://app@127.0.0.1:{free_port()}/postgres"


@pytest.mark.parametrize(
    "work",
    [
        *(with_psycopg2, with_psycopg, with_async_psycopg, with_asyncpg),
        *map(sqlalchemy_on, ("psycopg2", "psycopg", "psycopg_async", "asyncpg")),
    ],
)
async def test_results_are_the_same_when_recorded_and_when_replayed(url, work):
    reset(url)
    expected = await done(work, url)
    for keeps_replies in (False, True):
        reset(url)
        with listening(Recording(keeps_replies)) as recording, step():
            assert await done(work, url) == expected
        assert all(call.ends == 1 for call in recording.calls)
        assert set().union(*(call.writes for call in recording.calls)) == {"t", "u"}
        assert set().union(*(call.reads for call in recording.calls)) == {"t", "u"}
        heard = repr([vars(call) for call in recording.calls])
        assert PASSWORD not in heard
        assert "hunter2" not in heard
    assert not builtin.UNHOOKED
    with listening(Replaying(recording)), step():
        assert await done(work, nowhere()) == expected


def test_a_pipelines_calls_last_until_their_replies_come(url):
    reset(url)
    with listening(Recording()) as recording, step(), psycopg.connect(url) as db, db.pipeline():
        cursor = db.execute("SELECT k, pg_sleep(0.01) FROM t")
        assert len(cursor.fetchall()) == 2
        assert [call.ends for call in recording.calls] == [1]
        db.execute("DELETE FROM u")
    assert [call.ends for call in recording.calls] == [1, 1]


def test_long_json_values_are_told_apart(url):
    reset(url)
    text = "SELECT k FROM t WHERE v = %s"
    with listening(Recording()) as recording, step(), psycopg.connect(url) as db:
        db.execute(text, [Jsonb(["x" * 100, 1])])
    with listening(Replaying(recording)), step(), pytest.raises(NoReplyError):
        psycopg.connect(nowhere()).execute(text, [Jsonb(["x" * 100, 2])])


async def test_what_is_not_recorded_ends_a_replay(url):
    def with_second(url):
        psycopg2.connect(url).cursor().copy_to(io.StringIO(), "t")

    def with_third(url):
        with psycopg.connect(url) as db, db.cursor().copy("COPY t TO STDOUT") as copy:
            list(copy)

    def in_pipeline(url):
        with psycopg.connect(url) as db, db.pipeline():
            db.execute("SELECT k FROM t")

    async def awaiting(url):
        db = await asyncpg.connect(url)
        try:
            await db.copy_from_table("t", output=io.BytesIO())
        finally:
            await db.close()

    reset(url)
    for work in (with_second, with_third, in_pipeline, awaiting):
        with listening(Recording()) as recording, step():
            await done(work, url)
        assert recording.targets() == [({"t"}, set())]
        with listening(Replaying(recording)), step(), pytest.raises(NoReplyError):
            await done(work, nowhere())


def test_a_connection_that_was_missed_is_reported(url):
    from provenance_plugin.calls.clients.psycopg2 import adapter

    assert "Set FAUST_PROVENANCE=1" in adapter.blind_to(psycopg2.extensions.connection(url))
    assert "called directly" in adapter.blind_to(psycopg2.extras.RealDictCursor)
    assert adapter.blind_to(psycopg2.connect(url)) is None
