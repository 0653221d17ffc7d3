"""For each client, one agent stores deliveries in a table, and another lists what is stored."""

import asyncio
import os
import sqlite3
from sqlite3 import connect

import aiosqlite
import asyncpg
import django
import psycopg2
import pymongo
import sqlalchemy as sa
from asgiref.sync import sync_to_async
from django.conf import settings
from django.db import models
from psycopg2.extras import RealDictCursor, execute_values
from psycopg_pool import AsyncConnectionPool, ConnectionPool
from sqlalchemy.ext.asyncio import create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from tests.support.app import make_app, named

FILE, POSTGRES, MONGO = (os.environ[f"STOCK_{name}"] for name in ("FILE", "POSTGRES", "MONGO"))

lite = connect(FILE)
lite.row_factory = sqlite3.Row
lite.execute("CREATE TABLE IF NOT EXISTS by_sqlite (sku TEXT)")
second = psycopg2.connect(POSTGRES, cursor_factory=RealDictCursor)
pool = ConnectionPool(POSTGRES, min_size=1, open=True)
documents = pymongo.MongoClient(MONGO).shop
async_documents = pymongo.AsyncMongoClient(MONGO).shop
engine = sa.create_engine(POSTGRES.replace(":", "+psycopg2:", 1))
async_engine = create_async_engine(POSTGRES.replace(":", "+asyncpg:", 1))

url = sa.make_url(POSTGRES)
settings.configure(
    DATABASES={
        "default": {
            "ENGINE": "django.db.backends.postgresql",
            "NAME": url.database,
            "USER": url.username,
            "PASSWORD": url.password,
            "HOST": url.host,
            "PORT": url.port,
        },
        "lite": {"ENGINE": "django.db.backends.sqlite3", "NAME": FILE},
    }
)
django.setup()


class Delivery(models.Model):
    sku = models.TextField(primary_key=True)

    class Meta:
        app_label = "stock"
        db_table = "by_django"


class Base(DeclarativeBase):
    pass


class Item(Base):
    __tablename__ = "by_sqlalchemy"
    sku: Mapped[str] = mapped_column(primary_key=True)


app = make_app()


def topic(name):
    return app.topic(named(name))


def lists(client):
    return app.agent(topic(f"ask-{client}"), sink=[topic(f"list-{client}")])


@app.agent(topic("put-sqlite"))
async def put_sqlite(skus):
    async for sku in skus:
        lite.execute(f"INSERT INTO by_sqlite VALUES ('{sku}')")
        lite.commit()


@lists("sqlite")
async def list_sqlite(asks):
    async for _ in asks:
        yield [row["sku"] for row in lite.execute("SELECT sku FROM BY_SQLITE")]


@app.agent(topic("put-aiosqlite"))
async def put_aiosqlite(skus):
    async for sku in skus:
        async with aiosqlite.connect(FILE + "2") as db:
            await db.execute("INSERT INTO by_aiosqlite VALUES (?)", (sku,))
            await db.commit()


@lists("aiosqlite")
async def list_aiosqlite(asks):
    async for _ in asks:
        async with aiosqlite.connect(FILE + "2") as db:
            yield [row[0] for row in await db.execute_fetchall("SELECT sku FROM by_aiosqlite")]


@app.agent(topic("put-psycopg2"))
async def put_psycopg2(skus):
    async for batch in skus.take(2, within=0.3):
        with second, second.cursor() as cursor:
            execute_values(cursor, "INSERT INTO by_psycopg2 VALUES %s", [(sku,) for sku in batch])


@lists("psycopg2")
async def list_psycopg2(asks):
    async for _ in asks:
        with second, second.cursor() as cursor:
            cursor.execute("SELECT sku FROM public.by_psycopg2")
            skus = [row["sku"] for row in cursor.fetchall()]
        yield skus


def store(sku):
    with pool.connection() as db:
        db.execute("INSERT INTO by_psycopg VALUES (%s)", (sku,))


def stored():
    with pool.connection() as db:
        return [sku for (sku,) in db.execute("SELECT sku FROM by_psycopg")]


@app.agent(topic("put-psycopg"))
async def put_psycopg(skus):
    async for sku in skus:
        await asyncio.get_running_loop().run_in_executor(None, store, sku)


@lists("psycopg")
async def list_psycopg(asks):
    async for _ in asks:
        yield await asyncio.to_thread(stored)


@app.agent(topic("put-psycopg_async"))
async def put_psycopg_async(skus):
    async with AsyncConnectionPool(POSTGRES, min_size=1, open=False) as connections:
        async for sku in skus:
            async with connections.connection() as db:
                await db.execute("INSERT INTO by_psycopg_async VALUES (%s)", (sku,))


@lists("psycopg_async")
async def list_psycopg_async(asks):
    async with AsyncConnectionPool(POSTGRES, min_size=1, open=False) as connections:
        async for _ in asks:
            async with connections.connection() as db:
                cursor = await db.execute("SELECT sku FROM by_psycopg_async")
                skus = [sku for (sku,) in await cursor.fetchall()]
            yield skus


@app.agent(topic("put-asyncpg"))
async def put_asyncpg(skus):
    connections = await asyncpg.create_pool(POSTGRES, min_size=1)
    async for sku in skus:
        await connections.execute("INSERT INTO by_asyncpg VALUES ($1)", sku)


@lists("asyncpg")
async def list_asyncpg(asks):
    connections = await asyncpg.create_pool(POSTGRES, min_size=1)
    async for _ in asks:
        yield [row["sku"] for row in await connections.fetch("SELECT sku FROM by_asyncpg")]


@app.agent(topic("put-sqlalchemy"))
async def put_sqlalchemy(skus):
    async for sku in skus:
        with Session(engine) as session:
            session.add(Item(sku=sku))
            session.commit()


@lists("sqlalchemy")
async def list_sqlalchemy(asks):
    async for _ in asks:
        async with async_engine.connect() as db:
            skus = list(await db.scalars(sa.select(Item.sku)))
        yield skus


@app.agent(topic("put-django"))
async def put_django(skus):
    async for sku in skus:
        await sync_to_async(Delivery.objects.create)(sku=sku)


@lists("django")
async def list_django(asks):
    async for _ in asks:
        yield [delivery.sku async for delivery in Delivery.objects.all()]


@app.agent(topic("put-django_sqlite"))
async def put_django_sqlite(skus):
    async for sku in skus:
        await Delivery.objects.using("lite").acreate(sku=sku)


@lists("django_sqlite")
async def list_django_sqlite(asks):
    async for _ in asks:
        yield await sync_to_async(list)(
            Delivery.objects.using("lite").values_list("sku", flat=True)
        )


@app.agent(topic("put-pymongo"))
async def put_pymongo(skus):
    async for sku in skus:
        documents.by_pymongo.insert_one({"sku": sku})


@lists("pymongo")
async def list_pymongo(asks):
    async for _ in asks:
        yield [document["sku"] for document in documents.by_pymongo.find(batch_size=2)]


@app.agent(topic("put-pymongo_async"))
async def put_pymongo_async(skus):
    async for sku in skus:
        await async_documents.by_pymongo_async.update_one(
            {"sku": sku}, {"$inc": {"count": 1}}, upsert=True
        )


@lists("pymongo_async")
async def list_pymongo_async(asks):
    async for _ in asks:
        yield [document["sku"] async for document in async_documents.by_pymongo_async.find()]
