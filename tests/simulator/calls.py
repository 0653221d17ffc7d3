"""Stores that all apps share: keys as Redis has them, tables as SQL has them, and a web service.

A call begins, takes effect and ends at three different moments, so calls overlap.
"""

import dataclasses
from typing import Any, NamedTuple

from provenance_plugin.formats import ops
from provenance_plugin.formats.calls import Endpoint


class Verb(NamedTuple):
    system: str
    link: str
    reads: bool = False
    writes: bool = False
    replaces: bool = False


CALL_VERBS = {
    "get": Verb("redis", "key", reads=True),
    "set": Verb("redis", "key", writes=True, replaces=True),
    "push": Verb("redis", "key", writes=True),
    "incr": Verb("redis", "key", reads=True, writes=True),
    "keys": Verb("redis", "key", reads=True),
    "select": Verb("sql", "table", reads=True),
    "insert": Verb("sql", "table", writes=True),
    "post": Verb("http", "", writes=True),
}
_DRAWN = ("get",) * 4 + ("set",) * 4 + ("push", "incr", "keys", "select", "insert", "post")


class Made(NamedTuple):
    """A call that took effect. `fact` is the value that it left, or what its step then knew."""

    fact: Any
    system: str
    operation: str
    target: str


def with_calls(pe, rng):
    """A rule covers only what its agent sends, so such an agent only writes."""
    actions = list(pe.actions)
    for _ in range(rng.choice((0, 1, 1, 2))):
        verb = rng.choice([v for v in _DRAWN if not (pe.last and CALL_VERBS[v].reads)])
        # A wait between taking an input and sending would make its rule of the last few untrue.
        at = len(actions) if pe.last > 1 else rng.randrange(len(actions))
        actions.insert(at, (verb, rng.choice("xy")))
    return dataclasses.replace(pe, actions=tuple(actions))


def make_call(activation, name, family):
    verb, world, recorder = CALL_VERBS[name], activation.world, activation.recorder
    rng, step = world.rng, activation.step
    target = f"{family}:{rng.randrange(world.conditions.keys)}" if verb.link == "key" else family
    target = "*" if name == "keys" else target
    server = "its alias" if world.happens("alias") else "a"
    endpoint = recorder.endpoint(Endpoint(verb.system, verb.link, server))
    code = ops.CALL_WRITE | ops.SEES * (not verb.replaces)
    reads, writes = [target] * verb.reads, [target] * verb.writes
    seq = recorder.call(activation.journaled, endpoint, reads, writes, ops.CALL_READ, code)
    activation.touch()
    step.calls.update((verb.system, op, family if name != "keys" else "*") for op in _ops(verb))
    asked = activation.known
    yield rng.choice(world.conditions.delays_ms)
    store = world.stores.setdefault(verb.system, {})
    found = [value for key, value in store.items() if target in (key, "*")]
    if verb.reads:
        step.has_state = True
        step.reads += found
        activation.learn(f"{name} {target}", *found)
        world.calls.append(Made(activation.known, verb.system, "read", target))
    if verb.writes:
        kept = found if verb.link and not verb.replaces else ()
        store[target] = activation.new(f"{name} {target}", step, (asked, *kept))
        store[target].is_stored = bool(verb.link)
        made = activation.new(
            f"{name} {target}", step, (activation.known if verb.reads else asked,)
        )
        world.calls.append(Made(made, verb.system, "write", target))
    activation.worker.log(f"  {name} {target}")
    activation.worker.may_die()
    yield rng.choice(world.conditions.delays_ms)
    is_miss = name == "get" and not found
    recorder.call_ended(activation.journaled, seq, len(reads + writes), ops.GONE * is_miss)


def _ops(verb):
    return ["read"] * verb.reads + ["write"] * verb.writes
