"""Accuracy of inference on the paper's five cases, against an independent simulator.

    python -m benchmarks.inference [--seeds 20] [timing] [replay] [predict] [scale]

It exits with status 1 if a target is missed.
"""

import argparse
import itertools
import math
import random
import statistics
import time
from collections import defaultdict
from functools import cache

import numpy as np

from provenance_plugin.inference.model.answer import inferred_answer
from provenance_plugin.inference.model.engine import Engine
from provenance_plugin.inference.model.prediction import predict
from provenance_plugin.inference.model.views import Output, TopicView
from tests.inference import bridge, simulator
from tests.inference.simulator import CASES

# Table 1 of Huq, Apers and Wombacher: expected accuracy, accuracy, precision, recall.
PAPER = {
    1: (83, 81, 87, 98),
    2: (75, 61, 78, 89),
    3: (100,) * 4,
    4: (100,) * 4,
    5: (91, 90, 94, 97),
}
BEST_POSSIBLE = {1: 77.4, 2: 60.4, 3: 100, 4: 100, 5: 68.3}
SOURCE_SET_WITH_REPLAY = {1: 98.5, 2: 98.5, 5: 89}

DIFFERENCES = """
The paper leaves open the arrival rate, empty windows, ties and its (2,3) delay, so its table
cannot be reproduced exactly. `ours` is the most probable graph, and no method that sees only
timing can beat its expected accuracy in this simulation: the paper's 81 and 90 are above it.
`literal` maximises the paper's equation 4.4, which is no probability: a tuple that leaves the
graph costs nothing, so it expects far more than it obtains."""


def scores(inferred, true):
    shared = len(inferred & true)
    return [inferred == true, shared / len(inferred), shared / len(true)]


def literal_graph(description, truth, stamps):
    """The paper's choice: the graph with the highest product of each edge's own probability."""
    first, second, third = description["pe"]

    def feeding(producer, consumer, time):
        """For each of the producer's firings, its chance of landing in the window at `time`."""
        since = time - consumer["window"]
        near = range(since - max(producer["delay"]), time)
        return {
            t: chance
            for t in near
            if t >= 0 and t % producer["every"] == 0
            if (chance := sum(p for d, p in producer["delay"].items() if since <= t + d < time))
        }

    def options(producer, consumer, windows, firings):
        """Each distinct way for the firings to land in the windows."""
        size = consumer["window"]
        classes = [
            {
                tuple((time, t) for time in windows if time - size <= t + delay < time)
                for delay in producer["delay"]
            }
            for t in firings
        ]
        return [[edge for each in way for edge in each] for way in itertools.product(*classes)]

    @cache
    def records(time):
        return range(*np.searchsorted(stamps, [time - first["window"], time]))

    upper = feeding(second, third, truth.key)
    lower = {time: feeding(first, second, time) for time in upper}
    graphs = []
    for top in options(second, third, [truth.key], upper):
        windows = [time for _, time in top]
        firings = {t for time in windows for t in lower[time] if records(t)}
        for below in options(first, second, windows, firings):
            kept = {time for time, _ in below}
            score = math.prod(upper[t] for t in kept) * math.prod(lower[w][t] for w, t in below)
            graphs += [(-round(score, 12), -len(below) - len(kept), sorted(below))] if kept else []
    score, _, below = min(graphs)
    edges = {("p3", truth.key, 0, "p2", w) for w, _ in below}
    edges |= {("p2", w, 0, "p1", t) for w, t in below}
    return -score, edges | {("p1", t, 0, "readings", r) for _, t in below for r in records(t)}


def row(label, per_seed):
    means, spreads = np.mean(per_seed, axis=0), np.std(per_seed, axis=0)
    cells = "".join(f"{100 * m:9.1f} ±{100 * s:4.1f}" for m, s in zip(means, spreads, strict=True))
    print(f"{label:16}{cells}", flush=True)
    return 100 * means


def heading(title, *columns):
    print(f"\n{title}\n{'':16}" + "".join(f"{column:>15}" for column in columns))


def judge(description, truth, inference, chain):
    true = simulator.edges(truth)
    chosen, stated = inference.source_sets[0]
    right = bridge.records_of(chain, chosen) == simulator.sources_of(true, description)
    graph = bridge.edges_of(chain, inference.graph)
    return true, [inference.graph.probability, *scores(graph, true), stated, right]


def timing(seeds):
    heading(
        f"Timing alone, in percent, mean ± deviation over {seeds} seeds of 10,000 ticks",
        *("expected", "accuracy", "precision", "recall", "sources stated", "sources right"),
    )
    met, claims = True, []
    for case, description in CASES.items():
        chain, ours, literal = bridge.chain_of(description), [], []
        for seed in range(seeds):
            run = simulator.simulate(description, seed)
            stamps = np.array([record.stamp for record in run["readings"]])
            mine, theirs = [], []
            for truth, inference in bridge.inferences(description, run):
                true, marks = judge(description, truth, inference, chain)
                score, graph = literal_graph(description, truth, stamps)
                mine.append(marks)
                theirs.append([score, *scores(graph, true)])
                claims += [marks[:2], marks[4:]]
            ours.append(np.mean(mine, axis=0))
            literal.append(np.mean(theirs, axis=0))
        print(f"case {case}  paper   " + "".join(f"{figure:9}{'':6}" for figure in PAPER[case]))
        row("        literal", literal)
        means = row("        ours", ours)
        differences = zip(means, PAPER[case], strict=False)
        print("  ours - paper  " + "".join(f"{a - b:+9.1f}{'':6}" for a, b in differences))
        met &= abs(means[1] - BEST_POSSIBLE[case]) <= (1.5 if BEST_POSSIBLE[case] < 100 else 0)
    print(DIFFERENCES)
    return calibration(claims) and met


def calibration(claims):
    heading("Stated probabilities of graphs and source sets", "claims", "stated", "right")
    bins, worst = defaultdict(list), 0
    for stated, right in claims:
        bins[math.floor(round(stated, 9) * 10)].append((stated, right))
    for tenth, members in sorted(bins.items()):
        stated, right = 100 * np.mean(members, axis=0)
        label = "100" if tenth == 10 else f"{10 * tenth} to {10 * tenth + 10}"
        print(f"{label:16}{len(members):15,}{stated:15.1f}{right:15.1f}")
        worst += abs(stated - right) * len(members) / len(claims)
    print(f"Mean gap between stated and right: {worst:.2f} points")
    return worst < 1


def replay(seeds):
    heading(
        f"With replay of mean, extremes and range, over {seeds} seeds",
        *("expected", "accuracy", "one survivor", "sources stated", "sources right"),
    )
    met = True
    for (case, target), neighbours in itertools.product(SOURCE_SET_WITH_REPLAY.items(), (0, 1)):
        description, per_seed = simulator.with_operators(CASES[case]), []
        chain = bridge.chain_of(description)
        for seed in range(seeds):
            run, marks = simulator.simulate(description, seed), []
            for truth, inference in bridge.inferences(description, run, neighbours):
                _, (expected, right, _, _, *sources) = judge(description, truth, inference, chain)
                marks.append([expected, right, len(inference.survivors) == 1, *sources])
            per_seed.append(np.mean(marks, axis=0))
        means = row(f"case {case} {'+ others' if neighbours else 'own value'}", per_seed)
        met &= not neighbours or means[-1] >= target
    return met


def random_line(rng):
    everies = sorted(rng.randint(3, 16) for _ in range(3))
    shapes = [(rng.randint(max(e - 2, 3), 2 * e), e, rng.randrange(e)) for e in everies]
    return simulator.line(shapes, simulator.poisson_delay(rng.randint(1, 2), rng.randint(2, 3)))


def prediction(seeds):
    print("\nPredicted accuracy")
    for case, description in CASES.items():
        predicted = predict(bridge.chain_of(description))
        print(f"case {case}: {100 * predicted.accuracy:.1f}, most doubt from {predicted.cause}")
    rng, errors, seeds = random.Random(0), [], max(seeds // 4, 1)
    for _ in range(40):
        description = random_line(rng)
        chain = bridge.chain_of(description)
        runs = (simulator.simulate(description, rng.random(), 6000) for _ in range(seeds))
        right = [
            bridge.edges_of(chain, inference.graph) == simulator.edges(truth)
            for run in runs
            for truth, inference in bridge.inferences(description, run)
        ]
        errors.append(100 * (predict(chain, seconds=60).accuracy - statistics.mean(right)))
    mean = statistics.mean(map(abs, errors))
    print(
        f"40 random chains, {seeds} seeds of 6,000 ticks each: mean error {mean:.2f} points, "
        f"worst {max(map(abs, errors)):.2f}, bias {statistics.mean(errors):+.2f}"
    )
    return mean <= 1


def wide_chain(pes, tuples, longest_delay):
    rng = random.Random(pes)
    everies = [rng.randint(11, 23) for _ in range(pes)]
    windows = [tuples * every for every in [1, *everies[:-1]]]
    weights = {delay: rng.uniform(1, 3) for delay in range(1, longest_delay + 1)}
    delay = {ticks: weight / sum(weights.values()) for ticks, weight in weights.items()}
    return simulator.line(list(zip(windows, everies, strict=True)), delay, tick_ms=1)


def scale(_seeds):
    heading(
        "One answer, as JSON data; the slowest of 5 outputs; a source record in each tick",
        *("firings", "CPU seconds", "log10 P(graph)", "P(source set)", "exact"),
    )
    met = True
    sizes = [(3, 2, 5), (10, 2, 5), (10, 20, 5), (3, 2000, 5), (10, 2000, 5), (10, 2000, 50)]
    for pes, tuples, longest, gaps in [*((*size, 0) for size in sizes), (10, 2000, 5, 3)]:
        chain = bridge.chain_of(wide_chain(pes, tuples, longest))
        ticks = np.arange(600_000)
        for gap in range(gaps):  # outages long enough to empty the windows of three PEs
            ticks = ticks[
                (ticks < 590_000 - 100_000 * gap - 80_000) | (ticks > 590_000 - 100_000 * gap)
            ]
        views, slowest = {"readings": TopicView.of("readings", ticks)}, 0
        for trigger in chain.last.triggers(599_000, 600_000)[:5]:
            began, output = time.process_time(), Output(trigger + 1)
            inference = Engine(chain, views).infer(output)
            inferred_answer(chain, views, output, inference)
            slowest = max(slowest, time.process_time() - began)
        firings = sum(len(keys) for keys, _ in inference.tuples.values())
        log = inference.graph.log_probability / math.log(10) if inference.graph else math.nan
        print(
            f"{f'{pes} PEs x {tuples}':16}{firings:15,}{slowest:15.3f}{log:15.1f}"
            f"{inference.source_sets[0][1]:15.2f}{not inference.approximations!s:>15}"
            f"  delays 1 to {longest}" + (f", {gaps} outages" if gaps else ""),
            flush=True,
        )
        met &= slowest < 1 or longest > 5
    return met


PARTS = {"timing": timing, "replay": replay, "predict": prediction, "scale": scale}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--seeds", type=int, default=20)
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"unknown part {unknown.pop()!r}: choose from {', '.join(PARTS)}")
    missed = [name for name in args.parts or PARTS if not PARTS[name](args.seeds)]
    print(f"\nMissed the target of: {', '.join(missed)}" if missed else "\nEvery target is met.")
    return bool(missed)


if __name__ == "__main__":
    raise SystemExit(main())
