"""Random rules, and a brute-force evaluator that shares no code with the product.

A rule is a nested tuple. An element is a dict with `key`, `stamp` (Kafka's time), `ts` and `x`.
"""

TESTS = {
    "x > 4": lambda e: e["x"] > 4,
    "x in [1, 2, 3] or x == 9": lambda e: e["x"] in (1, 2, 3, 9),
    "not (2 <= x < 7)": lambda e: not 2 <= e["x"] < 7,
    "x != 0 and x < 8": lambda e: e["x"] != 0 and e["x"] < 8,
}


def random_primitive(rng, kinds=("last", "where", "between"), clocks=("ts", "ts", None)):
    kind, per_key = rng.choice(kinds), rng.random() < 0.4
    if kind == "last":
        return ("last", per_key, rng.choice([1, 1, 2, 3, 5, 9]))
    if kind == "where":
        return ("where", per_key, rng.choice(sorted(TESTS)))
    end = rng.choice([-2, 0, 0, 0, 1, 3])
    return ("between", per_key, end + rng.choice([0, 2, 5, 12]), end, rng.choice(clocks))


def random_rule(rng, depth=3, **options):
    if depth == 0 or rng.random() < 0.25:
        return random_primitive(rng, **options)
    kind = rng.choice(["then", "then", "and", "or"])
    left = random_rule(rng, depth - 1, **options)
    return (kind, left, random_rule(rng, 0 if kind == "then" else depth - 1, **options))


def as_text(rule):
    kind, first, second, *rest = rule
    if kind in ("and", "or"):
        return f"({as_text(first)} {'&' if kind == 'and' else '|'} {as_text(second)})"
    if kind == "then":
        return f"{as_text(first)}.{as_text(second)}"
    if kind == "between":
        return f"between({second}, {rest[0]}, time={rest[1]!r}, per_key={first})"
    return f"{kind}({second!r}, per_key={first})"


def brute(rule, past, output):
    """What `rule` selects from `past`, oldest first. `output["key"]` is the trigger's key."""
    kind, first, second, *rest = rule
    if kind == "then":
        return brute(second, brute(first, past, output), output)
    if kind in ("and", "or"):
        left, right = ({id(e) for e in brute(side, past, output)} for side in (first, second))
        chosen = left & right if kind == "and" else left | right
        return [e for e in past if id(e) in chosen]
    scope = [e for e in past if not first or e["key"] == output["key"]]
    if kind == "last":
        return scope[-second:]
    if kind == "where":
        return [e for e in scope if TESTS[second](e)]
    clock = rest[1] or "stamp"
    return [e for e in scope if rest[0] <= output[clock] - e[clock] <= second]


def random_stream(rng, length, keys=3, late=0.2):
    """Several keys on one topic, some records far behind their time and some ahead of it."""
    return [
        {
            "n": n,
            "key": b"k%d" % rng.randrange(keys),
            "stamp": n + rng.randrange(3),
            "ts": n + (rng.randrange(-25, 10) if rng.random() < late else 0),
            "x": rng.randrange(10),
        }
        for n in range(length)
    ]


def random_output(rng, trigger):
    return {
        "key": trigger["key"],
        "stamp": trigger["stamp"] + rng.randrange(2),
        "ts": trigger["ts"] + rng.choice([0, 0, 0, 1, -7]),
        "x": rng.randrange(10),
    }
