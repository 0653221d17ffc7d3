"""Runs a chain forwards, and records what each firing really read.

This is the ground truth for the tests and the benchmarks. It imports nothing from the product,
and takes a chain as the plain data of a chain file.
"""

import itertools
import json
import math
import random
from bisect import bisect_left
from collections import defaultdict
from typing import Any, NamedTuple


class Tuple(NamedTuple):
    stamp: int
    key: int
    view: str
    value: Any = None
    inputs: tuple = ()  # (input number, Tuple)


def poisson_delay(mean, longest):
    weights = {delay: mean**delay / math.factorial(delay) for delay in range(1, longest + 1)}
    return {delay: weight / sum(weights.values()) for delay, weight in weights.items()}


def line(shapes, delay, **top):
    """A chain of timers, from (window, every) or (window, every, phase) for each PE."""
    pes = [
        {"name": f"p{n}", **dict(zip(("window", "every", "phase"), shape, strict=False))}
        for n, shape in enumerate(shapes, 1)
    ]
    pes = [{**pe, "delay": delay} for pe in pes]
    return {"source": "readings", "output": "out", "tick_ms": 1000, **top, "pe": pes}


CASES = {
    1: line([(5, 5), (8, 8), (11, 11)], poisson_delay(1, 2)),
    2: line([(5, 5), (8, 8), (11, 11)], poisson_delay(2, 3)),
    3: line([(10, 5), (15, 10), (20, 15)], poisson_delay(1, 2)),
    4: line([(5, 10), (10, 15), (15, 20)], poisson_delay(1, 2)),
    5: line([(7, 5), (13, 11), (23, 17)], poisson_delay(1, 2)),
}
WORKED_EXAMPLE = line([(5, 5, 0), (8, 8, 0), (11, 11, 0)], {1: 0.665, 2: 0.335})

FUNCTIONS = {
    "mean": lambda values: sum(values) / len(values),
    "sum": sum,
    "extremes": lambda values: [min(values), max(values)],
    "range": lambda pairs: max(high for _, high in pairs) - min(low for low, _ in pairs),
}


def with_operators(chain, names=("mean", "extremes", "range")):
    pes = [{**pe, "operator": name} for pe, name in zip(chain["pe"], names, strict=True)]
    return {**chain, "pe": pes}


def toml(chain):
    def text(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f'"{key}" = {text(item)}' for key, item in value.items()) + "}"
        return f"[{', '.join(map(text, value))}]" if isinstance(value, list) else json.dumps(value)

    def section(keys):
        return "".join(f"{key} = {text(value)}\n" for key, value in keys.items() if key != "pe")

    return section(chain) + "".join("[[pe]]\n" + section(pe) for pe in chain["pe"])


def source_names(chain):
    return chain["source"] if isinstance(chain["source"], list) else [chain["source"]]


def records(view, ticks, values=None):
    values = values or [None] * len(ticks)
    return [Tuple(t, n, view, v) for n, (t, v) in enumerate(zip(ticks, values, strict=True))]


def arrivals(view, ticks, rate, rng):
    """Poisson arrivals with normal values."""
    times, now = [], rng.expovariate(rate)
    while now < ticks:
        times.append(int(now))
        now += rng.expovariate(rate)
    return records(view, times, [rng.gauss(0, 1) for _ in times])


def _inputs(chain, number):
    pe = chain["pe"][number]
    default = [chain["pe"][number - 1]["name"]] if number else source_names(chain)
    entries = [e if isinstance(e, dict) else {"from": e} for e in pe.get("inputs", default)]
    entries = [{**pe, **entry} for entry in entries]
    return [(e["from"], e["window"], e.get("window_unit") == "records") for e in entries]


def _firings(chain, number, views, ticks, phase):
    """(time, tuple without its delay) for each firing that reads anything."""
    pe, inputs = chain["pe"][number], _inputs(chain, number)
    stamps = {view: [each.stamp for each in views[view]] for view, _, _ in inputs}
    if pe.get("every_unit") == "records":
        counted = enumerate(views[inputs[0][0]], 1)
        triggers = [(t.stamp, t.key, n) for n, t in counted if n % pe["every"] == phase]
    else:
        triggers = [(time, time, None) for time in range(phase, ticks, pe["every"])]
    for time, key, count in triggers:
        read = []
        for place, (view, size, by_count) in enumerate(inputs):
            end = count if count and place == 0 else bisect_left(stamps[view], time)
            start = max(end - size, 0) if by_count else bisect_left(stamps[view], time - size)
            read += [(place, each) for each in views[view][start:end]]
        if read:
            function = FUNCTIONS.get(pe.get("operator"), lambda values: None)
            yield Tuple(time, key, pe["name"], function([t.value for _, t in read]), tuple(read))


def _phases(pe):
    if pe.get("every_unit") == "records" and "phase" not in pe:
        return range(pe["every"])
    return [pe.get("phase", 0)]


def _delayed(firings, delays):
    landed = (f._replace(stamp=f.stamp + delay) for f, delay in zip(firings, delays, strict=True))
    return sorted(landed, key=lambda each: each[:2])


def run(chain, sources, ticks, rng):
    """Every view of one run, by name."""
    views = dict(sources)
    for number, pe in enumerate(chain["pe"]):
        firings = list(_firings(chain, number, views, ticks, rng.choice(_phases(pe))))
        delays = rng.choices(list(pe["delay"]), list(pe["delay"].values()), k=len(firings))
        views[pe["name"]] = _delayed(firings, delays)
    return views


def simulate(chain, seed, ticks=10_000, rate=1.0):
    rng = random.Random(seed)
    sources = {name: arrivals(name, ticks, rate, rng) for name in source_names(chain)}
    return run(chain, sources, ticks, rng)


def every_run(chain, views, ticks, number=0, chance=1.0):
    """Brute force: (probability, the last PE's firings) for every delay of every other firing."""
    pe = chain["pe"][number]
    for phase in _phases(pe):
        firings = list(_firings(chain, number, views, ticks, phase))
        share = chance / len(_phases(pe))
        if number == len(chain["pe"]) - 1:
            yield share, firings
            continue
        for delays in itertools.product(pe["delay"], repeat=len(firings)):
            weight = share * math.prod(pe["delay"][delay] for delay in delays)
            later = {**views, pe["name"]: _delayed(firings, delays)}
            yield from every_run(chain, later, ticks, number + 1, weight)


def edges(output):
    """The graph, as a set of (PE, key, input number, the input's view, the input's key)."""
    found, waiting = set(), [output]
    while waiting:
        node = waiting.pop()
        for place, each in node.inputs:
            edge = (node.view, node.key, place, each.view, each.key)
            if edge not in found:
                found.add(edge)
                waiting.append(each)
    return frozenset(found)


def sources_of(graph, chain):
    return frozenset(edge[3:] for edge in graph if edge[3] in source_names(chain))


def brute_force(chain, sources, ticks, most_runs):
    """For each stamp, the weight of each graph. None if there are too many runs."""
    graphs = defaultdict(lambda: defaultdict(float))
    for count, (chance, firings) in enumerate(every_run(chain, sources, ticks)):
        if count == most_runs:
            return None
        for firing in firings:
            graph = edges(firing)
            for delay, share in chain["pe"][-1]["delay"].items():
                graphs[firing.stamp + delay][graph] += chance * share
    return graphs
