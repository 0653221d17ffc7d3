"""Calls through the clients that have an adapter, and what those give back."""

import ast
from typing import NamedTuple

from provenance_plugin.analysis import client_types, library
from provenance_plugin.analysis.drivers import Reach
from provenance_plugin.analysis.flow import calls, heap
from provenance_plugin.analysis.flow.arguments import Arguments
from provenance_plugin.analysis.flow.reading import CALL_RANK, Reading
from provenance_plugin.analysis.flow.state import State
from provenance_plugin.analysis.flow.values import ANY_DEPTH, NOTHING, Place, Root, Value, value_of
from provenance_plugin.analysis.kinds import Kind

# One call through these leaves nothing in the client, or in its connection, for the next.
_STATELESS = (
    *("redis", "requests", "httpx", "aiohttp", "pymongo", "django.core.cache"),
    *("aiokafka", "kafka", "confluent_kafka"),
)
_GATHERS = ("pipeline", "lock", "start_session", "pubsub")
_GIVES_DATA = ("json", "text", "read", "fetchone", "fetchall", "fetchmany", "fetchrow", "fetchval")


class Client(NamedTuple):
    library: str
    is_reply: bool = False  # or a cursor, a pipeline or the like, which keeps what it is given


def _client(root: Root) -> Client:
    if isinstance(root.detail, Client):
        return root.detail
    reach = root.detail if isinstance(root.detail, Reach) else None
    if root.is_live:
        cls = root.thing if root.kind is Kind.CLASS else type(root.thing)
        reach = client_types.of_class(cls, is_own=False)
    if reach is None or root.kind is Kind.CLASS:
        return Client(reach.library if reach else "")
    return Client(reach.library, reach.keeps_data or reach.has_rows)


def _is_lazy(root: Root) -> bool:
    """Whether looking at it, or iterating it, may make a call."""
    if root.kind is not Kind.CLIENT:
        return False
    name, is_reply = _client(root)
    return is_reply and (name not in _STATELESS or name == "pymongo")


def touch(at: Reading, node: ast.AST, value: Value) -> Value:
    if not any(map(_is_lazy, value.roots)):
        return NOTHING
    at.effect(node, heap.taint_of(at, node, value), 0)
    return Value(at.read(node, 0))


def parts(owner: Value, loaded: Value) -> Value:
    """Marks an attribute of a client, such as its headers, since a call may change that."""

    def marked(place: Place) -> Place:
        root = place[0]
        is_part = root in owner.roots and root.kind is Kind.CLIENT
        return (root, (ANY_DEPTH,)) if is_part and _client(root).library != "pymongo" else place

    return Value(loaded.taint, frozenset(map(marked, loaded.places)))


def function(at: Reading, node: ast.AST, family: str, name: str, given: Arguments) -> Value:
    every = _request(at, node, given.every(), is_call=not _makes_client(name))
    return _result(at, node, Client(family), name, every)


def method(at: Reading, node: ast.AST, owner: Value, name: str, given: Arguments) -> Value:
    [(root, path)] = owner.places
    client = _client(root)
    is_call = not client.is_reply or bool(library.SOUNDS_LIKE_WRITING.match(name))
    every = _request(at, node, given.every() | owner, is_call=is_call and not _makes_client(name))
    result = _result(at, node, client, name, every)
    # An ORM's rows and their session, or a cursor and its connection, lead to each other.
    is_linked = client.library == "sqlalchemy"
    if client.is_reply or path:
        heap.store(at, node, owner, ANY_DEPTH, every | result if is_linked else every)
    if client.library not in _STATELESS and root.kind is Kind.CLIENT:
        others = heap.whole(at, node, owner).places - (owner.places if client.is_reply else set())
        connections = Value(0, frozenset(p for p in others if p[0].kind is Kind.CLIENT))
        doubt = "makes calls over one connection, which may keep something of each"
        heap.store(at, node, connections, ANY_DEPTH, Value(every.taint), doubt=doubt)
    return result


def _makes_client(name: str) -> bool:
    return name in library.GIVES_CLIENT or name[:1].isupper()


def _request(at: Reading, node: ast.AST, given: Value, *, is_call: bool) -> Value:
    every, rank = heap.whole(at, node, given), CALL_RANK if is_call else 1
    at.effect(node, every.taint, rank)
    every = every.tainted(at.read(node, rank))
    # A call that reads and then writes, as a transaction may, is all at one place.
    at.access(node).feeds_itself = True
    at.may_raise(every.taint)
    if not calls.are_inert(at, every):
        every |= calls.unread(at, node, every, "gives a client a function to call")
    return every


def _result(at: Reading, node: ast.AST, client: Client, name: str, every: Value) -> Value:
    is_data = name in _GIVES_DATA or client.library in ("redis", "django.core.cache")
    if is_data and not _makes_client(name) and not client.is_reply:
        return heap.holding(at, node, Kind.DATA, Value(every.taint))
    if is_data and not client.library.startswith(("sqlalchemy", "django.db", "redis")):
        return heap.holding(at, node, Kind.DATA, Value(every.taint))
    is_stateless = client.library in _STATELESS and name not in _GATHERS
    is_handle = is_stateless and _makes_client(name) and not client.is_reply
    root = at.make(node, Kind.CLIENT, Client(client.library, not is_handle))
    # A request that is sent later, or a row that is saved later, has the objects that it was given.
    heap.put(at, root, (ANY_DEPTH,), every)
    itself = frozenset(
        p for p in every.places if p[0].kind is Kind.CLIENT and _client(p[0]).is_reply
    )
    return value_of(root, every.taint) | Value(0, itself)


def enter(at: Reading, node: ast.AST, manager: Value, inside: Value) -> Value:
    """What `with` binds. `inside` is all of the manager."""
    if manager.places and all(root.kind is Kind.CLIENT for root in manager.roots):
        if any(_client(root).library not in _STATELESS for root in manager.roots):
            at.effect(node, inside.taint, 0)
        return manager.tainted(inside.taint)
    return inside


def leave(at: Reading, node: ast.AST, manager: Value, exiting: State) -> None:
    """A session or a pipeline may write as its block ends, in any of these states."""
    state, at.state = at.state, exiting
    if (inside := heap.whole(at, node, manager)).has_kind(Kind.CLIENT):
        at.effect(node, inside.taint, 0)
    at.state = state
