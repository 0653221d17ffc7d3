"""redis-py, blocking and asyncio. A command passes `execute_command`, or waits in a pipeline."""

import codecs
import inspect
import socket
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import redis.asyncio.cluster
import redis.cluster
import wrapt
from redis.commands.core import AsyncScript, Script

from provenance_plugin.calls.adapter import (
    Adapter,
    Call,
    Replies,
    Request,
    _Listening,
    is_replaying,
)
from provenance_plugin.calls.clients.redis_commands import (
    COMMANDS,
    LOGINS,
    ONE_KEY,
    PRIVATE,
    Words,
    learn_script,
    spelled_out,
    use_of,
)
from provenance_plugin.calls.clients.replaying import in_replay, not_recorded, nothing, ready
from provenance_plugin.formats.calls import BY_KEY

adapter = Adapter("redis", "redis", link=BY_KEY)
adapter.untraced = frozenset(
    (
        *("pubsub", "PubSub", "ClusterPubSub", "keyspace_notifications", "monitor", "Monitor"),
        *("get_connection", "send_command", "read_response", "parse_response", "MultiDBClient"),
    )
)

# After one of these a connection may be in another database, or may drop what it is sent.
_STATEFUL = frozenset(("SELECT", "MULTI", "RESET"))
_LOCAL = ("localhost", "127.", "::1", "0.0.0.0", "/")
_NOTE = "provenance_place"  # on a pool. capture/compiled/lookups.c reads it too
_BYTES = (bytes, bytearray, memoryview)
_new = tuple.__new__
_REPLIES = Replies(can_miss=lambda client, *words: words[:1] == ("GET",))


class _Place(NamedTuple):
    """`server` is empty where a read can be stale, since then no write hides an earlier one."""

    server: str
    encoding: str | None  # of keys, unless it is UTF-8


def _place(name: str, options: dict[str, Any]) -> _Place:
    encoding = codecs.lookup(options.get("encoding", "utf-8")).name
    server = f"{socket.gethostname()} {name}" if name.startswith(_LOCAL) else name
    return _Place(server, None if encoding == "utf-8" else encoding)


def _pool_place(pool: Any) -> _Place:
    options = pool.connection_kwargs
    host = options.get("path") or options.get("host") or getattr(pool, "service_name", None)
    is_fresh = getattr(pool, "cache", None) is None and getattr(pool, "is_master", True)
    name = f"{host}:{options.get('port', 6379)}/{options.get('db') or 0}"
    return _noted(pool, _place(name if host and is_fresh else "", options))


def _noted(pool: Any, place: _Place) -> _Place:
    setattr(pool, _NOTE, place)  # `vars(pool)` would slow all of the pool's attributes
    return place


def _cluster_place(client: Any, options: dict[str, Any]) -> _Place:
    client = getattr(client, "cluster_client", client)
    nodes = client.nodes_manager
    is_stale = (
        client.read_from_replicas
        or getattr(client, "load_balancing_strategy", None)
        or getattr(nodes, "_cache", None) is not None
        or options.get("target_nodes")
    )
    return _place("" if is_stale else min(nodes.startup_nodes, default=""), nodes.connection_kwargs)


def _place_of(client: Any, commands: Iterable[Words], options: dict[str, Any]) -> _Place:
    if (pool := getattr(client, "connection_pool", None)) is None:
        return _cluster_place(client, options)
    place: _Place = getattr(pool, _NOTE, None) or _pool_place(pool)
    for words in commands:
        if words[0] in _STATEFUL:
            place = _noted(pool, place._replace(server=""))
    return place


def _targets(keys: Iterable[Any], encoding: str | None) -> tuple[str | bytes, ...]:
    """As redis-py's `Encoder` sends them, so that 7, "7" and b"7" are one key."""

    targets: dict[str | bytes, None] = {}
    for key in keys:
        if isinstance(key, str):
            targets[key.encode(encoding, "replace") if encoding else str.__str__(key)] = None
        else:
            targets[bytes(key) if isinstance(key, _BYTES) else repr(key)] = None
    return tuple(targets)


def _together(commands: Sequence[Words], place: _Place) -> Request:
    """Its reads all count as coming before its writes, which can only add causes."""
    uses = [use_of(words) for words in commands]
    reads = _targets((key for use in uses for key in use.reads), place.encoding)
    writes = _targets((key for use in uses for key in use.writes), place.encoding)
    replaced = (key for use in uses if use.replaces for key in use.writes)
    replaces = bool(writes) and len(_targets(replaced, place.encoding)) == len(writes)
    tells = any(use.tells for use in uses)
    return Request(reads, writes, replaces, tells, place.server, [*map(_shown, commands)])


def _shown(words: Words) -> Words:
    return words[:1] if words[0] in LOGINS or words[0] in PRIVATE else words


@adapter.traces(redis.cluster.RedisCluster, "execute_command", replies=_REPLIES)
@adapter.traces(redis.asyncio.cluster.RedisCluster, "execute_command", replies=_REPLIES)
def _any_command(client: Any, /, *words: Any, **options: Any) -> Request | None:
    if words[0] not in COMMANDS:
        words = spelled_out(words)
    if words[0] in PRIVATE:
        return None
    server, encoding = _place_of(client, (words,), options)
    reads, writes, *flags = use_of(words)
    targets = _targets(reads, encoding), _targets(writes, encoding)
    return _new(Request, (*targets, *flags, server, _shown(words), None))


@adapter.traces(redis.Redis, "execute_command", replies=_REPLIES)
@adapter.traces(redis.asyncio.Redis, "execute_command", replies=_REPLIES)
def _command(client: Any, /, *words: Any, **options: Any) -> Request | None:
    """The same as `_any_command`, but quicker for a command with one key of text."""
    use, place = ONE_KEY.get(words[0]), getattr(client.connection_pool, _NOTE, None)
    if use and place and not place[1] and len(words) > 1 and type(words[1]) is str:
        reads, writes, replaces, tells = use
        key = (words[1],)
        fields = reads and key, writes and key, replaces, tells, place[0], words, None
        return _new(Request, fields)
    return _any_command(client, *words, **options)


def _watch(reply: object, pipeline: Any, /, *words: Any, **options: Any) -> object:
    if words[0] in ("WATCH", "UNWATCH", "DISCARD"):
        pipeline.watching = words[0] == "WATCH"
    return reply


def _queued(pipeline: Any) -> list[Words]:
    strategy = getattr(pipeline, "_execution_strategy", None)
    queue = strategy._command_queue if strategy is not None else pipeline.command_stack
    return [spelled_out(each[0] if isinstance(each, tuple) else each.args) for each in queue]


def _pipeline(pipeline: Any, /, raise_on_error: bool = True, *_: Any, **__: Any) -> Request:
    commands = _queued(pipeline)
    request = _together(commands, _place_of(pipeline, commands, {}))
    # Errors that are among the results can mean that a write did not happen.
    return request if raise_on_error else request._replace(replaces=False)


def _is_private(call: Call, pipeline: Any) -> bool:
    try:
        return call.keeps_reply and any(words[0] in PRIVATE for words in _queued(pipeline))
    except Exception:
        return True


def _execute(wrapped: Any, pipeline: Any, args: Any, kwargs: Any) -> Any:
    if (call := adapter.begin(_pipeline, pipeline, *args, **kwargs)) is None:
        return wrapped(*args, **kwargs)
    if inspect.iscoroutinefunction(wrapped):
        return _execute_later(call, wrapped, pipeline, args, kwargs)
    if call.is_replayed:
        pipeline.reset()
        return call.replay()[0]
    return adapter._run(call, _replies(call, pipeline), wrapped, args, args, kwargs)


async def _execute_later(call: Call, wrapped: Any, pipeline: Any, args: Any, kwargs: Any) -> Any:
    if call.is_replayed:
        await pipeline.reset()
        return call.replay()[0]
    return await adapter._await(call, _replies(call, pipeline), wrapped, args, args, kwargs)


def _replies(call: Call, pipeline: Any) -> Replies:
    return Replies(dump=lambda reply: NotImplemented) if _is_private(call, pipeline) else Replies()


def _call_script(wrapped: Any, script: Any, args: Any, kwargs: Any) -> Any:
    try:
        learn_script(script.script)
    except Exception as error:
        adapter.report(error)
    return wrapped(*args, **kwargs)


def _make_client(wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
    if is_replaying() and kwargs.get("single_connection_client"):
        kwargs = {**kwargs, "single_connection_client": False}
    return wrapped(*args, **kwargs)


def _blind_to(thing: object) -> str | None:
    """`client.json()` and its like keep the client's method as it was then."""
    method = getattr(thing, "__dict__", {}).get("execute_command")
    if method is None or hasattr(method, "__wrapped__"):
        return None
    return "it was made before capture began"


def _shorten_lookups(client: Any) -> None:
    """A lookup for each record is common enough to have a compiled form."""
    if shortcut := _Listening.shortcut:
        can_miss = {name: name == "GET" for name, use in ONE_KEY.items() if use.reads}
        client.execute_command = shortcut(adapter, vars(client)["execute_command"], can_miss)


def _install(client: Any, cluster: Any) -> None:
    adapter.traces(client.Pipeline, "immediate_execute_command", replies=Replies(load=_watch))(
        _command
    )
    for pipeline in (client.Pipeline, cluster.ClusterPipeline):
        wrapt.wrap_function_wrapper(pipeline, "execute", _execute)
        adapter.traced.add(f"{pipeline.__module__}.{pipeline.__name__}.execute")
    _shorten_lookups(client.Redis)
    wrapt.wrap_function_wrapper(client.Redis, "__init__", _make_client)
    in_replay(cluster.NodesManager, "initialize", nothing)
    if transaction := getattr(cluster, "TransactionStrategy", None):
        # Commands between WATCH and MULTI. The methods above this one run in another thread.
        adapter.traces(transaction, "_get_connection_and_send_command")(
            lambda strategy, /, *words, **options: _any_command(strategy._pipe, *words, **options)
        )
        in_replay(
            transaction,
            "execute_command",
            lambda *_, **__: not_recorded(adapter, "a transaction in a cluster"),
        )


adapter.blind_to = _blind_to
_install(redis.client, redis.cluster)
_install(redis.asyncio.client, redis.asyncio.cluster)
wrapt.wrap_function_wrapper(Script, "__call__", _call_script)
wrapt.wrap_function_wrapper(AsyncScript, "__call__", _call_script)
in_replay(vars(redis.cluster)["CommandsParser"], "initialize", nothing)
in_replay(redis.asyncio.cluster.RedisCluster, "initialize", lambda client, *_, **__: ready(client))
