"""Random agents, as source text. Their values are whole numbers, and lists and dicts of those.

Each has three tables, keyed 0 to 2: `a` counts from 0, `b` has no default, and `c` holds lists.
"""

import random
import textwrap

KEYS = 3
NUMBERS, LISTS = ("p", "q", "r"), ("xs", "ys")
FIELDS = ("'u'", "'v'")


def indented(lines):
    return ["    " + line for line in lines]


class Program:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.name = name = f"p{seed}"
        self.a, self.b, self.c, self.out = (f"{each}_{name}" for each in ("a", "b", "c", "out"))
        self.has_lists, self.has_list_table = rng.random() < 0.5, rng.random() < 0.25
        self.has_lists |= self.has_list_table
        self.has_odd_code = rng.random() < 0.15
        self.variable = rng.choice(["", "", "", "", "", "", "", "local", "global", "shared"])
        self.helpers, self._parts = [], []
        self._is_async, self._in_helper, self._in_try, self._loops = True, False, False, 0
        for number in range(rng.choice([0, 0, 1, 2])):
            self._helper(f"h{number}_{name}")
        self._agent()
        self.text = "\n".join(self._parts) + "\n"

    @property
    def is_plain(self):
        """It keeps only numbers, and only in tables."""
        return not (self.has_list_table or self.variable or self.has_odd_code)

    def _agent(self):
        name, rng = self.name, self.rng
        self._is_async, self._in_helper = True, False
        self._is_generator = rng.random() < 0.1
        body = [*self._start("e['x']", "e['y']"), *self._block(rng.randint(3, 7), 2)]
        body.append(f"await {self.out}.send(value={self._number(1)})")
        if self.variable in ("local", "global") and rng.random() < 0.6:
            body.append(f"{self._kept} = {self._number(1)}")
        before = {"local": [f"{self._kept} = 0"], "global": [f"global {self._kept}"]}
        self._parts[:0] = [
            f'{self.a} = app.Table("{self.a}", default=int)',
            f'{self.b} = app.Table("{self.b}")',
            f'{self.c} = app.Table("{self.c}", default=list)',
            f'{self.out} = app.topic("{self.out}")',
            f"g_{name} = {[0] if self.variable == 'shared' else 0}",
        ]
        self._parts += [
            f"@app.agent(events, sink=[{self.out * self._is_generator}])",
            f"async def {name}(stream):",
            *indented([*before.get(self.variable, ()), "async for e in stream:", *indented(body)]),
        ]

    @property
    def _kept(self):
        name = f"g_{self.name}"
        return {"local": "kept", "shared": f"{name}[0]"}.get(self.variable, name)

    def _start(self, first, second):
        lines = [f"p, q, r = {first}, {second}, 1"]
        return lines + ["xs, ys, d = [1], [2], {'u': 0, 'v': 1}"] * self.has_lists

    def _helper(self, name):
        rng = self.rng
        self._is_async, self._in_helper = rng.random() < 0.5, True
        start = self._start("m", "n")
        if self.has_lists:
            start.append("xs = given")
        body = [*start, *self._block(rng.randint(0, 3), 1), f"return {self._number(1)}"]
        head = f"{'async ' * self._is_async}def {name}(m, n, given=None):"
        self._parts += [head, *indented(body)]
        self.helpers.append((name, self._is_async))

    def _pick(self, options):
        """Options are pairs of a weight and a function."""
        weights, makers = zip(*options, strict=True)
        return self.rng.choices(makers, weights)[0]()

    def _key(self):
        return self._pick(
            [(3, lambda: str(self.rng.randrange(KEYS))), (2, lambda: f"{self._number(0)} % {KEYS}")]
        )

    def _number(self, depth):
        rng, has_event = self.rng, not self._in_helper
        has_kept = bool(self.variable) and (has_event or self.variable != "local")

        def inner():
            return self._number(depth - 1)

        deep, lists = depth > 0, depth > 0 and self.has_lists
        return self._pick(
            [
                (5, lambda: rng.choice(NUMBERS)),
                (1, lambda: str(rng.randrange(4))),
                (1.5 * has_event, lambda: rng.choice(["e['x']", "e['y']"])),
                (has_kept, lambda: self._kept),
                (3 * deep, lambda: f"{self.a}[{self._key()}]"),
                (2 * deep, lambda: f"{self.b}.get({self._key()}, {self._number(0)})"),
                (2 * deep * self._in_try, lambda: f"{self.b}[{self._key()}]"),
                (2 * deep * self._in_try, lambda: f"(6 // ({inner()} % 3))"),
                (0.1 * deep, lambda: f"sum({self.a}.values())"),
                (3 * deep, lambda: f"({inner()} {rng.choice('+-')} {inner()})"),
                (0.7 * deep, lambda: f"({inner()} if {self._condition(depth - 1)} else {inner()})"),
                (0.5 * deep, lambda: f"({inner()} {rng.choice(['and', 'or'])} {inner()})"),
                (0.5 * deep, lambda: f"{rng.choice(['max', 'min'])}({inner()}, {inner()})"),
                (0.3 * deep, lambda: f"sum({self.a}[i] for i in range({self._key()}))"),
                (lists, lambda: f"{rng.choice(['len', 'sum'])}({self._list(depth - 1)})"),
                (0.7 * lists, lambda: f"d[{rng.choice(FIELDS)}]"),
                (lists * self._in_try, lambda: f"{rng.choice(LISTS)}[{self._key()}]"),
                (1.5 * deep * bool(self._callable()), lambda: self._call(depth)),
            ]
        )

    def _callable(self):
        return [helper for helper in self.helpers if self._is_async or not helper[1]]

    def _call(self, depth):
        name, is_async = self.rng.choice(self._callable())
        arguments = [self._number(depth - 1), self._number(0)]
        call = f"{name}({', '.join(arguments + [self.rng.choice(LISTS)] * self.has_lists)})"
        if self.has_odd_code and self.rng.random() < 0.5:
            return (
                f"(await first({call}))"
                if is_async
                else f"indirectly({name}, {call[len(name) + 1 :]}"
            )
        return f"(await {call})" if is_async else call

    def _list(self, depth):
        rng = self.rng
        return self._pick(
            [
                (3, lambda: rng.choice(LISTS)),
                (1, lambda: f"[{self._number(depth)}, {self._number(0)}]"),
                (0.7, lambda: f"({rng.choice(LISTS)} + [{self._number(depth)}])[-3:]"),
                (0.5, lambda: f"[i + {self._number(0)} for i in {rng.choice(LISTS)} if i != q]"),
                (3 * self.has_list_table, lambda: f"{self.c}[{self._key()}]"),
            ]
        )

    def _condition(self, depth):
        return self._pick(
            [
                (4, lambda: f"{self._number(depth)} % 2 == 0"),
                (2, lambda: f"{self._number(depth)} > {self._number(0)}"),
                (1, lambda: f"{self._key()} in {self.b}"),
            ]
        )

    def _block(self, count, depth):
        return [line for _ in range(count) for line in self._statement(depth)]

    def _nested(self, head, depth, last=()):
        return [head, *indented([*self._block(self.rng.randint(1, 2), depth - 1), *last])]

    def _statement(self, depth):
        rng, lists, is_agent = self.rng, self.has_lists, not self._in_helper
        has_kept = bool(self.variable) and (is_agent or self.variable == "shared")
        table = rng.choice([self.a, self.b])
        simple = [
            (8, lambda: f"{rng.choice(NUMBERS)} = {self._number(2)}"),
            (1, lambda: f"{rng.choice(NUMBERS)} += {self._number(1)}"),
            (0.5, lambda: f"p, q = {self._number(1)}, p"),
            (4, lambda: f"{table}[{self._key()}] = {self._number(1)}"),
            (1, lambda: f"{self.a}[{self._key()}] += {self._number(1)}"),
            (0.2, lambda: f"{self.b}.pop({self._key()}, None)"),
            (2 * self._is_async, lambda: f"await {self.out}.send(value={self._number(1)})"),
            (0.5 * self._is_async, lambda: "await asyncio.sleep(0)"),
            (is_agent and self._is_generator, lambda: f"yield {self._number(1)}"),
            (0.4 * is_agent, lambda: f"e['y'] = {self._number(1)}"),
            (0.3, lambda: f"log.debug('%s', {self._number(1)})"),
            (has_kept, lambda: f"{self._kept} = {self._number(1)}"),
            (1.5 * lists, lambda: f"{rng.choice(LISTS)} = {self._list(1)}"),
            (1.5 * lists, lambda: f"{rng.choice(LISTS)}.append({self._number(1)})"),
            (0.3 * lists, lambda: f"{rng.choice(LISTS)} += [{self._number(1)}]"),
            (0.2 * lists, lambda: f"heapq.heappush({rng.choice(LISTS)}, {self._number(1)})"),
            (0.7 * lists, lambda: f"d[{rng.choice(FIELDS)}] = {self._number(1)}"),
            (lists * self._is_async, lambda: f"await {self.out}.send(value={self._list(0)})"),
            (1.5 * self.has_list_table, lambda: f"{self.c}[{self._key()}] = {self._list(1)}"),
        ]
        compound = [
            (3, lambda: self._if(depth)),
            (1.5, lambda: self._exit(depth)),
            (1.5, lambda: self._loop(depth)),
            (1.2, lambda: self._try(depth)),
        ]
        found = self._pick(simple + compound * (depth > 0))
        return [found] if isinstance(found, str) else found

    def _if(self, depth):
        lines = self._nested(f"if {self._condition(1)}:", depth)
        return lines + (self._nested("else:", depth) if self.rng.random() < 0.4 else [])

    def _exit(self, depth):
        ways = ["break", "continue"] * bool(self._loops) + ["raise ValueError"] * self._in_try
        ways += [f"return {self._number(0)}"] if self._in_helper else ["continue"]
        before = self._block(self.rng.randint(0, 1), 0)
        return [f"if {self._condition(1)}:", *indented([*before, self.rng.choice(ways)])]

    def _loop(self, depth):
        counter = f"n{self._loops}"
        heads = [[f"for r in range({self._key()} + 1):"]]
        heads += [[f"for r in list({self._list(0)})[:3]:"]] * self.has_lists
        heads += [[f"{counter} = 0", f"while {counter} < 2 and {self._condition(1)}:"]]
        *before, head = self.rng.choice(heads)
        self._loops += 1
        lines = self._nested(head, depth + 0.5)
        self._loops -= 1
        lines[1:1] = [f"    {counter} += 1"] * bool(before)
        return before + lines + (self._nested("else:", 1) if self.rng.random() < 0.1 else [])

    def _try(self, depth):
        was_in_try, self._in_try = self._in_try, True
        is_suppressed = self.rng.random() < 0.2
        lines = self._nested("with suppress(Exception):" if is_suppressed else "try:", depth + 0.5)
        self._in_try = was_in_try
        if not is_suppressed:
            lines += self._nested("except Exception:", 1)
            for clause in ("else:", "finally:"):
                lines += self._nested(clause, 1) if self.rng.random() < 0.15 else []
        return lines


def module_text(programs):
    """With an agent that gives every program's cells their first values."""
    tables = {name: ", ".join(getattr(p, name) for p in programs) for name in "abc"}
    return (
        textwrap.dedent("""
            import asyncio, functools, heapq, logging
            from contextlib import suppress
            log = logging.getLogger(__name__)
            events, loads = app.topic("events"), app.topic("loads")
            async def first(coroutine):
                return await coroutine
            def indirectly(function, *arguments):
                return functools.reduce(lambda _, f: f(*arguments), [function], 0)
        """)
        + "".join(program.text for program in programs)
        + textwrap.dedent(f"""
            NUMBERS, LISTS = {{"a": [{tables["a"]}], "b": [{tables["b"]}]}}, [{tables["c"]}]
            @app.agent(loads)
            async def load(stream):
                async for e in stream:
                    for table in NUMBERS.get(e["table"], ()):
                        table[int(e["key"])] = int(e["x"])
                    for table in LISTS if e["table"] == "c" else ():
                        table[int(e["key"])] = [int(e["x"])]
        """)
    )


def inputs(rng):
    cells = [(table, key) for table in "abc" for key in range(KEYS) if (table, key) != ("b", 2)]
    loads = [("loads", {"table": t, "key": k, "x": rng.randrange(1, 9)}) for t, k in cells]
    return loads + [("events", {"x": rng.randrange(9), "y": rng.randrange(9)}) for _ in range(5)]
