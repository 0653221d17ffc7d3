"""The Redis adapter against a real server, with no worker."""

import asyncio
import contextlib

import pytest
import redis
import redis.asyncio
from redis.cache import CacheConfig

from provenance_plugin.calls.clients import redis_commands
from provenance_plugin.local.process import free_port
from tests.calls.heard import NoReplyError, Recording, Replaying, listening, step
from tests.support.redis_server import RedisServer
from tests.support.waiting import wait_until

PASSWORD = "planted-password"
# For commands whose arguments must make sense before the server will name their keys.
EXAMPLES = """
    BITOP AND a b c | BLMPOP 1 2 a b LEFT | BZMPOP 1 2 a b MIN | LMPOP 2 a b LEFT | ZMPOP 2 a b MIN
    | EVAL redis 2 a b x | EVAL_RO redis 2 a b x | EVALSHA s 1 a x | EVALSHA_RO s 1 a x
    | FCALL f 2 a b x | FCALL_RO f 1 a x
    | GEORADIUS a 1 2 3 km STORE b | GEORADIUSBYMEMBER a m 3 km STOREDIST b
    | MEMORY USAGE a | OBJECT ENCODING a | XINFO STREAM a | XGROUP CREATE a g $ | SINTERCARD 2 a b
    | SORT a LIMIT 0 1 STORE b | SORT_RO a ALPHA | XREAD COUNT 1 STREAMS a b 0 0
    | XREADGROUP GROUP streams c STREAMS a b 0 0 | ZDIFF 2 a b | ZINTER 2 a b WEIGHTS 1 2
    | ZINTERCARD 2 a b | ZUNION 2 a b | ZDIFFSTORE a 2 b c | ZINTERSTORE a 2 b c WEIGHTS 1 2
    | ZUNIONSTORE a 2 b c | MSET a 1 b 2 | MSETNX a 1 b 2 | SET a 1 | SET a 1 NX GET
"""


def requests_of(heard):
    assert all(call.ends == 1 for call in heard.calls)
    return [call.request for call in heard.calls]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis"), password=PASSWORD) as server:
        yield server


@pytest.fixture
def client(server):
    with redis.Redis.from_url(server.url) as client:
        client.flushall()
        yield client


@pytest.fixture
def heard(client):
    with listening(Recording()) as heard, step():
        yield heard


def raw(server, *words):
    connection = redis.Connection(host="127.0.0.1", port=server.port, password=PASSWORD, protocol=2)
    connection.send_command(*words)
    try:
        return connection.read_response()
    finally:
        connection.disconnect()


def test_the_table_of_commands_agrees_with_the_server(server):
    examples = [example.split() for example in EXAMPLES.split("|")]
    for name, arity, flags, *_ in raw(server, "COMMAND"):
        name = name.decode().upper()
        if name not in redis_commands.COMMANDS:
            # It then reads and writes everything, which no command on plain keys should need.
            assert b"readonly" not in flags or name in ("PFDEBUG", "PFSELFTEST"), name
        elif all(example[0] != name for example in examples):
            examples.append([name, *"abcdefghij"[: abs(arity) - 1 + 2 * (arity < 0)]])
    assert len(examples) > 200
    for words in examples:
        use = redis_commands.use_of(tuple(words))
        named = {*use.reads, *use.writes} - {"*"}
        if words[0] in ("PUBLISH", "SPUBLISH"):
            assert named == {"channel a"}
            continue
        try:
            keys = raw(server, "COMMAND", "GETKEYSANDFLAGS", *words)
        except redis.ResponseError:
            keys = []
        assert named == {key.decode() for key, _ in keys}, words
        for key, flags in keys:
            key = key.decode()
            # The server leaves out that XREADGROUP moves its group on, which later reads show.
            changes = {b"insert", b"update", b"delete"} & {*flags} or words[0] == "XREADGROUP"
            assert (key in use.writes) == bool(changes), (words, key, flags)
            if b"access" in flags and (words[0], key) != ("PFMERGE", "a"):
                assert key in use.reads or use.tells, (words, key)
        [[_, _, flags, *_]] = raw(server, "COMMAND", "INFO", words[0])
        assert use.writes or b"write" not in flags, words


@pytest.mark.parametrize(
    "words",
    [
        *("SET k v", "SET k v EX 500", "SET k v GET", "SET k v NX", "SET k v XX", "SETNX k v"),
        *("SET k v KEEPTTL", "SETEX k 500 v", "PSETEX k 500000 v", "MSET k v", "MSETNX k v"),
        *("GETSET k v", "GETDEL k", "DEL k", "UNLINK k", "RENAME text k", "RENAMENX text k"),
        *("COPY text k", "APPEND k v", "INCR k", "SETRANGE k 0 v", "EXPIRE k 500"),
        *("SUNIONSTORE k set", "SINTERSTORE k set none", "ZUNIONSTORE k 1 set", "BITOP OR k text"),
    ],
)
def test_a_write_replaces_only_if_what_the_key_held_no_longer_matters(client, words):
    def outcome(*before):
        client.flushall()
        client.set("text", "t")
        client.sadd("set", "m")
        if before:
            client.set("k", *before)
        client.execute_command(*words.split())
        return client.dump("k"), round(client.ttl("k"), -2), client.ttl("k") == -1

    outcomes = {outcome(), outcome("1"), outcome("222", 9000)}
    assert redis_commands.use_of(tuple(words.split())).replaces == (len(outcomes) == 1)


def test_every_spelling_of_a_key_and_a_command_is_one(server, client, heard):
    for key in (7, "7", b"7", memoryview(b"7"), "7"):
        client.get(key)
    client.execute_command("get", 7)
    client.execute_command(b"GET", 7)
    client.execute_command("GET 7")
    client.get("é")
    redis.Redis.from_url(server.url, encoding="latin-1").get("é")
    keys = [key for request in requests_of(heard) for key in request.reads]
    sent = [key.encode() if isinstance(key, str) else key for key in keys]
    assert sent == [b"7"] * 8 + [b"\xc3\xa9", b"\xe9"]
    assert not any(request.writes for request in requests_of(heard))


def test_a_pipeline_replaces_only_if_it_replaces_every_key(client, heard):
    client.pipeline().set("a", 1).expire("a", 9).delete("b").rpush("b", 1).execute()
    client.pipeline().set("a", 1).incr("c").get("d").execute()
    client.pipeline().set("a", 1).execute(raise_on_error=False)
    client.pipeline().set("a", 1).set("b", 2).execute()
    assert [request[:4] for request in requests_of(heard)] == [
        ((), ("a", "b"), True, True),
        (("d",), ("a", "c"), False, True),
        ((), ("a",), False, False),
        ((), ("a", "b"), True, False),
    ]


@pytest.mark.parametrize(
    ("script", "reads", "writes"),
    [
        ("return redis.call('get', KEYS[1])", "k", ""),
        ("local key = KEYS[1]\nreturn redis.call('incrby', key, ARGV[1])", "k", "k"),
        ("return redis.call('del', KEYS[1])", "k", "k"),
        ("return redis.call('del', KEYS[1], ARGV[1])", "k*", "k*"),
        ("return redis.call('get', ARGV[1])", "k*", "k*"),
        ("return redis.call('get', KEYS[1] .. ':x')", "k*", "k*"),
        ("local key = KEYS[1]\n .. 'x' return redis.call('get', key)", "k*", "k*"),
        ("local key = KEYS[1]\nkey = 'x' return redis.call('get', key)", "k*", "k*"),
        ("KEYS[1] = 'x' return redis.call('get', KEYS[1])", "k*", "k*"),
        ("local call = redis.call return call('get', 'x')", "k*", "k*"),
        ("return redis.call('set', KEYS[1], redis.call('incr', 'x'))", "k*", "k*"),
    ],
)
def test_a_script_may_use_any_key_unless_it_plainly_keeps_to_its_own(
    client, heard, script, reads, writes
):
    client.register_script(script)(keys=["k"], args=[1])
    client.eval(script, 1, "k", 1)
    used = {request[:2] for request in requests_of(heard) if request.reads}
    assert used == {(tuple(reads), tuple(writes))}


def test_a_lock_uses_only_its_key_and_an_unknown_command_any(client, heard):
    with client.lock("lock", timeout=9) as lock:
        lock.extend(1)
    assert {key for each in requests_of(heard) for key in (*each.reads, *each.writes)} == {"lock"}
    with pytest.raises(redis.ResponseError, match="unknown command"):
        client.execute_command("NEW.THING", "k")
    assert heard.calls[-1].request[:3] == (("*",), ("*",), False)


def test_a_server_is_nameless_where_a_read_can_be_stale_or_elsewhere(server, client, heard):
    def named(client):
        with contextlib.suppress(redis.ConnectionError):  # an older server refuses a cache
            client.get("k")
        return heard.calls[-1].request.server

    other = redis.Redis.from_url(server.url.replace("/0", "/1"))
    assert "" != named(client) == named(redis.Redis.from_url(server.url)) != named(other) != ""
    assert not named(redis.Redis.from_url(server.url, protocol=3, cache_config=CacheConfig()))
    other.select(2)
    assert not named(other)


def test_no_password_is_recorded(server, client, heard):
    client.auth(PASSWORD)
    client.execute_command("hello", 3, "AUTH", "default", PASSWORD)
    client.acl_setuser("someone", passwords=[f"+{PASSWORD}"])
    client.config_set("masterauth", PASSWORD)
    assert PASSWORD in str(client.config_get("requirepass"))
    assert client.migrate("127.0.0.1", server.port, "none", 1, 100, auth=PASSWORD) == b"NOKEY"
    piped = client.pipeline(transaction=False).auth(PASSWORD).config_get("requirepass").execute()
    assert PASSWORD in str(piped)
    assert len(heard.calls) == 4
    assert PASSWORD not in repr([(call.request, call.parts) for call in heard.calls])


def test_a_fault_in_the_adapter_does_not_reach_the_app(client, heard, monkeypatch):
    monkeypatch.setitem(redis_commands.COMMANDS, "SET", lambda words: 1 / 0)
    assert client.pipeline().set("k", 1).get("k").execute() == [True, b"1"]
    assert heard.calls[-1].request[:3] == (("*",), ("*",), False)


def blocking(url):
    client = redis.Redis.from_url(url, single_connection_client=True)
    add = client.register_script("return redis.call('incrby', KEYS[1], ARGV[1])")

    def double(pipeline):
        value = int(pipeline.get("n"))
        pipeline.multi()
        pipeline.set("n", value * 2)

    seen = [client.ping(), client.flushall(), client.script_flush(), add(["n"], [2])]
    seen += [client.transaction(double, "n"), client.get("n"), client.zadd("z", {"a": 1.5})]
    with client.pipeline() as pipeline:
        seen += pipeline.hset("h", "f", 1).hgetall("h").sadd("s", 1).smembers("s").execute()
        seen += pipeline.zrange("z", 0, -1, withscores=True).execute()
    with pytest.raises(redis.ResponseError):
        client.get("h")
    client.close()
    return seen


async def not_blocking(url):
    async with redis.asyncio.Redis.from_url(url, decode_responses=True) as client:
        seen = [await client.flushall(), await client.set("n", 1)]
        seen += await asyncio.gather(client.get("n"), client.mget("none", "n"))
        async with client.pipeline() as pipeline:
            await pipeline.watch("n")
            seen.append(await pipeline.get("n"))
            pipeline.multi()
            seen += await pipeline.incr("n").execute()
            seen += await pipeline.get("n").execute()
        return [*seen, [key async for key in client.scan_iter()]]


def clustered(url):
    with redis.RedisCluster.from_url(url) as client:
        seen = [client.set("a", 1), client.get("a")]
        return seen + client.pipeline().incr("a").get("b").execute()


async def clustered_not_blocking(url):
    async with redis.asyncio.RedisCluster.from_url(url) as client:
        seen = [await client.set("c", 1), await client.get("c")]
        return seen + await client.pipeline().incr("c").get("d").execute()


def test_replay_gives_what_the_server_gave_with_the_server_stopped(tmp_path):
    def run():
        return blocking(server.url), asyncio.run(not_blocking(server.url))

    with RedisServer(tmp_path) as server:
        plain = run()
        with listening(Recording()) as heard, step():
            assert run() == plain
    with listening(Replaying(heard)), step():
        assert run() == plain
        with pytest.raises(NoReplyError):
            redis.Redis.from_url(server.url).get("another")


def test_cluster_clients_are_recorded_and_replayed(tmp_path):
    def run():
        return clustered(server.url), asyncio.run(clustered_not_blocking(server.url))

    async def transact():
        async with redis.asyncio.RedisCluster.from_url(server.url) as client:
            pipeline = client.pipeline(transaction=True)
            await pipeline.watch("{e}1")
            await pipeline.get("{e}2")
            pipeline.multi()
            return await pipeline.set("{e}3", 1).execute()

    bus = ["--cluster-port", str(free_port()), "--cluster-announce-ip", "127.0.0.1"]
    with RedisServer(tmp_path, "--cluster-enabled", "yes", *bus) as server:
        node = redis.Redis.from_url(server.url)
        node.execute_command("CLUSTER ADDSLOTSRANGE 0 16383")
        wait_until(lambda: "cluster_state:ok" in str(node.execute_command("CLUSTER", "INFO")))
        with listening(Recording()) as heard, step():
            assert run() == ([True, b"1", 2, None],) * 2
            assert asyncio.run(transact()) == [True]
    used = ["".join((*each.reads, ">", *each.writes)) for each in requests_of(heard)]
    assert " ".join(use for use in used if use != ">") == ">a a> b>a >c c> d>c {e}1> {e}2> >{e}3"
    with listening(Replaying(heard)), step():
        assert run() == ([True, b"1", 2, None],) * 2
        with pytest.raises(NoReplyError):
            asyncio.run(transact())


def test_only_a_get_that_finds_nothing_is_a_miss(client, heard):
    client.hset("h", "f", "v")
    client.set("k", "v")
    assert [client.get("k"), client.get("none"), client.hget("h", "none")] == [b"v", None, None]
    assert [call.is_miss for call in heard.calls[-3:]] == [False, True, False]
