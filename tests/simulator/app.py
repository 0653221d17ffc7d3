"""Apps as data, and random ones.

A PE is a list of actions, each a verb and what it acts on:

    read, update, write, reset, delete   a cell of a table
    scan                                 all of a table, as a view that stays live
    buffer                               adds the trigger to its key's last few, in a table
    send, feed_back                      to a topic; a record is fed back only a few times
    pause                                awaits something, for these milliseconds or a random few

calls.py has the verbs of calls.
"""

from dataclasses import dataclass, replace

from provenance_plugin.formats import topology
from provenance_plugin.rules.language.rule import rule_from_text, rules_to_json
from tests.simulator.calls import CALL_VERBS

TABLE_VERBS = ("read", "update", "write", "reset", "delete", "scan", "buffer")
SEND_VERBS = ("send", "feed_back")
_COMMON = ("update",) * 4 + ("read",) * 4 + ("write", "write", "reset", "delete", "pause", "pause")


@dataclass(frozen=True)
class PE:
    name: str
    source: str | None  # None for a timer
    actions: tuple
    variable: str = ""
    concurrency: int = 1
    last: int = 0  # its outputs use only this many inputs of the trigger's key, and a rule says so
    is_fully_listed: bool = True
    ignores: frozenset = (
        frozenset()
    )  # pairs of positions: an effect, and a read that it does not use

    def targets(self, verbs):
        return tuple(dict.fromkeys(target for verb, target in self.actions if verb in verbs))

    def __str__(self):
        actions = ", ".join(f"{verb} {target or ''}".strip() for verb, target in self.actions)
        notes = [
            f"variable {self.variable}" * bool(self.variable),
            f"concurrency {self.concurrency}" * (self.concurrency > 1),
            f"rule last({self.last})" * bool(self.last),
            "not fully listed" * (not self.is_fully_listed),
            f"ignores {sorted(self.ignores)}" * bool(self.ignores),
        ]
        return "; ".join(
            filter(None, [f"{self.name}({self.source or 'timer'}): {actions}", *notes])
        )


class App:
    def __init__(self, name, pes, store="memory", global_tables=(), has_standbys=False):
        self.name, self.pes, self.store = name, pes, store
        self.global_tables, self.has_standbys = global_tables, has_standbys
        self.inputs = list(dict.fromkeys(pe.source for pe in pes if pe.source))
        self.outputs = list(dict.fromkeys(t for pe in pes for t in pe.targets(SEND_VERBS)))
        tables = sorted({table for pe in pes for table in pe.targets(TABLE_VERBS)})
        self.changelogs = {table: f"{name}-{table}-changelog" for table in tables}
        self.topics = list(dict.fromkeys([*self.inputs, *self.outputs, *self.changelogs.values()]))
        self.has_rules = any(pe.last for pe in pes)
        self.topology_json = self._topology().to_json()

    def _topology(self):
        rules = [
            rule_from_text(
                pe.name, pe.source, f"last({pe.last}, per_key=True)" if pe.last > 1 else "last(1)"
            )
            for pe in self.pes
            if pe.last
        ]
        tables = tuple(
            topology.Table(table, self.store, changelog, table in self.global_tables)
            for table, changelog in self.changelogs.items()
        )
        declared = {"rules": rules_to_json(rules)} if rules else {}
        pes = tuple(map(_described, self.pes))
        inputs = tuple(self.inputs)
        return topology.Topology(self.name, "", pes, tables, inputs, declared, calls="names")

    def __str__(self):
        head = f"app {self.name}: {self.store}, global tables {list(self.global_tables)}"
        return "\n    ".join([head + ", standbys" * self.has_standbys, *map(str, self.pes)])


def _described(pe):
    variable = topology.Variable(pe.variable, pe.variable, "app.py", 1, "it is assigned")
    systems = {CALL_VERBS[verb].system for verb, _ in pe.actions if verb in CALL_VERBS}
    return topology.PE(
        pe.name,
        "agent" if pe.source else "timer",
        inputs=(pe.source,) if pe.source else (),
        outputs=pe.targets(SEND_VERBS),
        tables=pe.targets(TABLE_VERBS),
        variables=(variable,) if pe.variable else (),
        file="app.py",
        line=1,
        table_sites=tuple(topology.Site(table, "app.py", 1) for table in pe.targets(TABLE_VERBS)),
        is_fully_listed=pe.is_fully_listed,
        hands_off=False,
        calls=tuple(topology.Site(system, "app.py", 1) for system in sorted(systems)),
    )


def random_apps(rng, *, may_buffer, may_be_unlisted):
    first = _random_app(rng, "up", ["s0", "s1"], rng.randint(1, 3), may_buffer, may_be_unlisted)
    if rng.random() < 0.8:
        return [first]
    count = rng.randint(1, 2)
    return [first, _random_app(rng, "down", first.outputs, count, may_buffer, may_be_unlisted)]


def _random_app(rng, name, sources, count, may_buffer, may_be_unlisted):
    tables = ["a", "b"][: rng.randint(1, 2)]
    readable, outputs, pes = list(tables), [], []
    has_rules = rng.random() < 0.3
    for number in range(count):
        pe, source = f"{name}{number}", rng.choice([*sources, *outputs])
        # Only topics that come after its source, so that nothing but `feed_back` makes a cycle.
        later = outputs[outputs.index(source) + 1 :] if source in outputs else outputs
        output = rng.choice(later) if later and rng.random() < 0.2 else f"{pe}-out"
        outputs += [output] * (output not in outputs)
        options = {
            "concurrency": rng.choice((1, 1, 3)),
            "is_fully_listed": not (may_be_unlisted and rng.random() < 0.5),
        }
        if has_rules and rng.random() < 0.6:
            pes.append(_ruled(rng, pe, source, output, may_buffer, options))
            readable += pes[-1].targets(TABLE_VERBS)
            continue
        verbs = [rng.choice(_COMMON) for _ in range(rng.randint(0, 4))]
        verbs += ["scan"] * (rng.random() < 0.08)
        actions = [
            (verb, None if verb == "pause" else rng.choice(readable if verb == "read" else tables))
            for verb in verbs
        ]
        actions += [("send", output)] * (rng.random() < 0.15)
        rng.shuffle(actions)
        actions.append(("send", output))
        if source in outputs and rng.random() < 0.3:
            actions.append(("feed_back", source))
        variable = f"{name}.v" if rng.random() < 0.12 else ""
        pes.append(PE(pe, source, tuple(actions), variable, **options))
    if rng.random() < 0.25:
        look = (rng.choice(("read", "read", "scan")), rng.choice(readable))
        actions = (look, ("send", rng.choice([f"{name}-ticks", *outputs])))
        pes.append(PE(f"{name}-timer", None, actions, f"{name}.v" * (rng.random() < 0.2)))
    global_tables = ("a",) if rng.random() < 0.15 else ()
    return App(name, pes, rng.choice(("memory", "rocksdb")), global_tables, rng.random() < 0.5)


def with_flow(pe, rng):
    """Half of its effects' earlier reads of single cells do not reach them."""
    reads = [at for at, (verb, _) in enumerate(pe.actions) if verb == "read"]
    effects = [
        at for at, (verb, _) in enumerate(pe.actions) if verb in ("update", "write", *SEND_VERBS)
    ]
    pairs = [(effect, read) for effect in effects for read in reads if read < effect]
    return pe if pe.last else replace(pe, ignores=frozenset(p for p in pairs if rng.random() < 0.5))


def _ruled(rng, name, source, output, may_buffer, options):
    """Only this PE writes its state, so one rule covers all that it reads."""
    table, send = f"{name}-state", ("send", output)
    if may_buffer and rng.random() < 0.6:
        return PE(name, source, (("buffer", table), send), last=rng.randint(2, 3), **options)
    if rng.random() < 0.3:
        return PE(name, source, (("pause", None), send), f"{name}.v", last=1, **options)
    return PE(name, source, (("update", table), ("read", table), send), last=1, **options)
