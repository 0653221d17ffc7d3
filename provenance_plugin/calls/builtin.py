"""The client libraries that have an adapter. Each is hooked when the app imports it."""

from functools import cache, partial
from importlib import import_module
from typing import NamedTuple

import wrapt

from provenance_plugin.calls.adapter import logger


class Client(NamedTuple):
    library: str
    system: str
    module: str  # under `clients`


CLIENTS = (
    Client("redis", "redis", "redis"),
    Client("sqlite3", "sqlite", "sqlite"),
    Client("aiosqlite", "sqlite", "aiosqlite"),
    Client("psycopg2", "postgresql", "psycopg2"),
    Client("psycopg", "postgresql", "psycopg"),
    Client("psycopg_pool", "postgresql", "psycopg_pool"),
    Client("asyncpg", "postgresql", "asyncpg"),
    Client("pymongo", "mongodb", "pymongo"),
    Client("requests", "http", "requests"),
    Client("httpx", "http", "httpx"),
    Client("aiohttp", "http", "aiohttp"),
    Client("aiokafka", "kafka", "aiokafka"),
    Client("confluent_kafka", "kafka", "confluent_kafka"),
    Client("kafka", "kafka", "kafka_python"),
)

# The libraries whose adapters could not be installed. The analysis gives their clients a gap.
UNHOOKED: set[str] = set()


@cache
def install() -> None:
    for client in CLIENTS:
        hook(client.library)


@cache
def hook(library: str) -> None:
    [client] = (client for client in CLIENTS if client.library == library)
    wrapt.register_post_import_hook(partial(_hook, client), library)


def _hook(client: Client, library: object) -> None:
    try:
        import_module(f"provenance_plugin.calls.clients.{client.module}")
    except Exception as error:
        UNHOOKED.add(client.library)
        logger.warning(
            "Provenance cannot follow calls through this version of %s (%r). They will be gaps.",
            client.library,
            error,
        )
