"""psycopg's pools. Their threads would not outlive a fork, so a replay connects on demand."""

from psycopg_pool import AsyncConnectionPool, ConnectionPool

from provenance_plugin.calls.adapter import Adapter
from provenance_plugin.calls.clients.replaying import in_replay, nothing
from provenance_plugin.calls.clients.sql.statement import POSTGRESQL
from provenance_plugin.formats.calls import BY_TABLE

adapter = Adapter(POSTGRESQL, "psycopg_pool", link=BY_TABLE)

for _pool in (ConnectionPool, AsyncConnectionPool):
    in_replay(_pool, "getconn", lambda pool, *args, **kwargs: pool._connect())
    for _name in ("_open", "wait", "putconn", "check", "close"):
        in_replay(_pool, _name, nothing)
