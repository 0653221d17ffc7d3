"""What each Redis command does with which keys. One that is not here may do anything."""

import hashlib
import re
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from provenance_plugin.formats.calls import ANY_TARGET

Words = tuple[Any, ...]  # a command's name, and then its arguments
_Find = Callable[[Words], Sequence[Any]]

_MOST_SCRIPTS = 1000
# Their arguments can be passwords, and so can the replies to the last four.
LOGINS = frozenset(("AUTH", "HELLO", "MIGRATE"))
PRIVATE = frozenset(("ACL", "CONFIG", "SENTINEL", "SLOWLOG"))


class Use(NamedTuple):
    """The first fields of a `Request`."""

    reads: Sequence[Any] = ()
    writes: Sequence[Any] = ()
    replaces: bool = False
    tells: bool = False


_ANY = (ANY_TARGET,)
_UNKNOWN = Use(_ANY, _ANY)
COMMANDS: dict[str, Callable[[Words], Use]] = {}
# The commands that can have no key but their first argument, with a use that is true of any key.
ONE_KEY: dict[str, Use] = {}
# By SHA-1: whether a script that names only its declared keys writes them. None for any other.
_scripts: dict[str, bool | None] = {}


def text(word: object) -> str:
    return bytes(word).decode("latin-1") if isinstance(word, bytes | memoryview) else f"{word}"


def spelled_out(words: Words) -> Words:
    """redis-py takes a name in any case, as bytes, or with further words in it."""
    name, *more = text(words[0]).split()
    return (name.upper(), *more, *words[1:])


def use_of(words: Words) -> Use:
    find = COMMANDS.get(words[0])
    return find(words) if find else _UNKNOWN


def _at(start: int, stop: int | None = None, step: int = 1) -> _Find:
    return itemgetter(slice(start, stop, step))


def _counted(at: int) -> _Find:
    return lambda words: words[at + 1 : at + 1 + int(words[at])]


def _after(words: Words, start: int, *options: str) -> list[Any]:
    pairs = zip(words[start:], words[start + 1 :], strict=False)
    return [value for option, value in pairs if text(option).upper() in options]


def _streams(start: int) -> _Find:
    def find(words: Words) -> Words:
        rest = words[[text(word).upper() for word in words].index("STREAMS", start) + 1 :]
        return rest[: len(rest) // 2]

    return find


_NONE, _FIRST, _SECOND, _TWO, _ALL = _at(0, 0), _at(1, 2), _at(2, 3), _at(1, 3), _at(1)


def _add(
    names: str,
    reads: _Find = _NONE,
    writes: _Find = _NONE,
    *,
    replaces: bool = False,
    tells: bool = False,
) -> None:
    def find(words: Words) -> Use:
        return Use(reads(words), writes(words), replaces, tells)

    COMMANDS.update(dict.fromkeys(names.split(), find))
    if {reads, writes} == {_NONE, _FIRST}:
        ONE_KEY.update(dict.fromkeys(names.split(), find(("", "key"))))


_add(
    """ASKING AUTH BGREWRITEAOF BGSAVE CLIENT CLUSTER COMMAND DISCARD ECHO EXEC HELLO LASTSAVE
    LATENCY LOLWUT MULTI PING PUBSUB QUIT READONLY READWRITE RESET ROLE SAVE SELECT TIME UNWATCH
    WAIT WAITAOF ACL CONFIG SENTINEL SLOWLOG FUNCTION"""
)
_add("DBSIZE INFO KEYS RANDOMKEY SCAN FT.AGGREGATE FT.INFO FT.SEARCH", lambda words: _ANY)
_add("FLUSHALL FLUSHDB", writes=lambda words: _ANY)

_add("GET DUMP HGETALL SMEMBERS", _FIRST)
_add("MGET SDIFF SINTER SUNION", _ALL)
_add(
    """BITCOUNT BITFIELD_RO BITPOS EXPIRETIME GEODIST GEOHASH GEOPOS GEORADIUSBYMEMBER_RO
    GEORADIUS_RO GEOSEARCH GETBIT GETRANGE HEXISTS HEXPIRETIME HGET HKEYS HLEN HMGET HPEXPIRETIME
    HPTTL HRANDFIELD HSCAN HSTRLEN HTTL HVALS LINDEX LLEN LPOS LRANGE PEXPIRETIME PTTL SCARD
    SISMEMBER SMISMEMBER SRANDMEMBER SSCAN STRLEN SUBSTR TTL TYPE XLEN XPENDING XRANGE XREVRANGE
    ZCARD ZCOUNT ZLEXCOUNT ZMSCORE ZRANDMEMBER ZRANGE ZRANGEBYLEX ZRANGEBYSCORE ZRANK ZREVRANGE
    ZREVRANGEBYLEX ZREVRANGEBYSCORE ZREVRANK ZSCAN ZSCORE
    BF.EXISTS BF.MEXISTS JSON.ARRLEN JSON.GET JSON.OBJKEYS JSON.TYPE""",
    _FIRST,
)
_add("EXISTS PFCOUNT TOUCH WATCH", _ALL)
_add("LCS", _TWO)
_add("OBJECT XINFO", _SECOND)
_add("SINTERCARD ZDIFF ZINTER ZINTERCARD ZUNION", _counted(1))
_add("XREAD", _streams(1))

_add("PSETEX SETEX", writes=_FIRST, replaces=True)
_add("MSET", writes=_at(1, None, 2), replaces=True)
_add("GETDEL GETSET", writes=_FIRST, replaces=True, tells=True)
_add("DEL UNLINK", writes=_ALL, replaces=True, tells=True)
_add("APPEND DECR DECRBY INCR INCRBY INCRBYFLOAT", writes=_FIRST, tells=True)
_add("HMSET LSET LTRIM RESTORE XSETID", writes=_FIRST)
_add(
    """BITFIELD EXPIRE EXPIREAT GEOADD GETEX HDEL HEXPIRE HEXPIREAT HGETDEL HGETEX HINCRBY
    HINCRBYFLOAT HPERSIST HPEXPIRE HPEXPIREAT HSET HSETEX HSETNX LINSERT LPOP LPUSH LPUSHX LREM
    PERSIST PEXPIRE PEXPIREAT PFADD RPOP RPUSH RPUSHX SADD SETBIT SETNX SETRANGE SPOP SREM XACK
    XADD XAUTOCLAIM XCLAIM XDEL XTRIM ZADD ZINCRBY ZPOPMAX ZPOPMIN ZREM ZREMRANGEBYLEX
    ZREMRANGEBYRANK ZREMRANGEBYSCORE
    BF.ADD BF.MADD BF.RESERVE JSON.ARRAPPEND JSON.DEL JSON.MERGE JSON.NUMINCRBY JSON.SET""",
    writes=_FIRST,
    tells=True,
)
_add("MSETNX", writes=_at(1, None, 2), tells=True)
_add("BLPOP BRPOP BZPOPMAX BZPOPMIN", writes=_at(1, -1), tells=True)
_add("LMPOP ZMPOP", writes=_counted(1), tells=True)
_add("BLMPOP BZMPOP", writes=_counted(2), tells=True)
_add("XGROUP", writes=_SECOND, tells=True)
_add("XREADGROUP", writes=_streams(4), tells=True)
_add("PUBLISH SPUBLISH", writes=lambda words: (f"channel {text(words[1])}",))

# These carry values from key to key, so they read even if the app drops their replies.
_add("RENAME", _FIRST, _TWO, replaces=True)
_add("SDIFFSTORE SINTERSTORE SUNIONSTORE", _at(2), _FIRST, replaces=True)
_add("ZDIFFSTORE ZINTERSTORE ZUNIONSTORE", _counted(2), _FIRST, replaces=True)
_add("BITOP", _at(3), _SECOND, replaces=True)
_add("GEOSEARCHSTORE ZRANGESTORE", _SECOND, _FIRST)
_add("PFMERGE", _at(2), _FIRST)
_add("COPY", _FIRST, _SECOND, tells=True)
_add("MOVE", _FIRST, _FIRST)
_add("BLMOVE BRPOPLPUSH LMOVE RPOPLPUSH", _FIRST, _TWO, tells=True)
_add("RENAMENX SMOVE", _TWO, _TWO)
_add("GEORADIUS GEORADIUSBYMEMBER", _FIRST, lambda words: _after(words, 5, "STORE", "STOREDIST"))
_add(
    "SORT SORT_RO",
    lambda words: (words[1], *(_ANY if _after(words, 2, "BY", "GET") else ())),
    lambda words: _after(words, 2, "STORE"),
)
_add("MEMORY", lambda words: words[2:3] if text(words[1]).upper() == "USAGE" else _ANY)
_add("FCALL_RO", lambda words: (*_counted(2)(words), ANY_TARGET))


def _set(words: Words) -> Use:
    if len(words) == 3:
        return Use((), words[1:2], replaces=True)
    options = {word for word in map(str.upper, map(text, words[3:])) if not word.isdigit()}
    replaces = options <= {"EX", "PX", "EXAT", "PXAT", "GET"}
    return Use((), words[1:2], replaces, "GET" in options or not replaces)


def learn_script(script: object) -> str:
    source = script.encode() if isinstance(script, str) else bytes(script)  # type: ignore[call-overload]
    sha = hashlib.sha1(source, usedforsecurity=False).hexdigest()
    if sha not in _scripts and len(_scripts) < _MOST_SCRIPTS:
        _scripts[sha] = _writes_declared_keys(text(source))
    return sha


def _writes_declared_keys(source: str) -> bool | None:
    """A script can make up keys. This takes out the calls that plainly do not, and looks for more.

    `local key = KEYS[1]` is followed if the name appears nowhere but as a call's key.
    """
    key = r"KEYS\[\d+\]"
    alias = re.compile(rf"^\s*local +(\w+) *= *{key}(?=\s*(?:;|(?!or\b|and\b)[a-z]))", re.M)
    names = alias.findall(source)
    keys = "|".join((key, *names))
    call = re.compile(rf"""\bredis\.p?call\(\s*['"]([\w.]+)['"]\s*,\s*(?:{keys})\s*([,)])""")
    rest = re.sub(r"\bredis\.(error_reply|status_reply)\b", "", alias.sub("", call.sub("", source)))
    reaches = "|".join(("redis", "server", "KEYS", "_G", "getfenv", "load", "loadstring", *names))
    if re.search(rf"\b(?:{reaches})\b", rest):
        return None
    writes = False
    for name, end in call.findall(source):
        name = name.upper()
        is_alone = end == ")" and name in ("DEL", "UNLINK", "EXISTS")
        if not (is_alone or name in ONE_KEY or name == "SET"):
            return None
        writes |= bool(use_of((name, "key")).writes)
    return writes


def _script(words: Words) -> Use:
    name, keys = words[0], _counted(2)(words)
    sha = learn_script(words[1]) if name in ("EVAL", "EVAL_RO") else text(words[1]).lower()
    if (writes := _scripts.get(sha)) is None:
        keys, writes = (*keys, ANY_TARGET), True
    return Use(keys, keys if writes and not name.endswith("_RO") else ())


def _load_script(words: Words) -> Use:
    if text(words[1]).upper() == "LOAD":
        learn_script(words[2])
    return Use()


COMMANDS.update(dict.fromkeys(("EVAL", "EVAL_RO", "EVALSHA", "EVALSHA_RO", "FCALL"), _script))
COMMANDS.update(SET=_set, SCRIPT=_load_script)
