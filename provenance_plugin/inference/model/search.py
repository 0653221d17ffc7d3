"""The general solver: every world that makes the output if they are few, else a sample of them."""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.inference.model.chain import TimedChain
from provenance_plugin.inference.model.result import (
    Budget,
    Inference,
    LikeliestGraph,
    Share,
    SourceSet,
    TooMuchWorkError,
    joined,
    ranked,
    summed,
    totals,
)
from provenance_plugin.inference.model.world import Box, Firing, PossibleWorld, ReadsByFiring, Scene

EXACT_STEPS = 400_000
SAMPLING_STEPS = 800_000
MOST_SAMPLES = 4000
FEWEST_SAMPLES = 20
_STEPS_TO_START = 5  # so that a great many trivial worlds also end

T = TypeVar("T")


class Candidate(NamedTuple):
    box: Box
    edges: ReadsByFiring
    weight: float


def explore(
    scene: Scene, box: Box, budget: Budget, question: Callable[[PossibleWorld], T]
) -> Iterator[tuple[Box, T]]:
    """Cuts a box into parts that each give the question one answer."""
    boxes = [dict(box)]
    while boxes:
        budget.spend(_STEPS_TO_START)
        world = PossibleWorld(scene, boxes.pop(), budget, boxes)
        answer = question(world)
        yield world.box, answer


def _beginnings(scene: Scene, stamp: int, budget: Budget) -> list[tuple[Box, Firing]]:
    """Each way for the last PE to fire and then take just the delay that gives the stamp."""
    last = scene.chain.last
    return [
        (_with_delay(scene, box, firing, stamp), firing)
        for box, firings in explore(scene, {}, budget, lambda world: world.stamped(last, stamp))
        for firing in firings
    ]


def _with_delay(scene: Scene, box: Box, firing: Firing, stamp: int) -> Box:
    last = scene.chain.last
    place = last.delay.ticks.index(stamp - firing.time)
    return {**box, (last.name, firing.key): (place, place + 1)}


def candidates(scene: Scene, stamp: int, budget: Budget) -> list[Candidate]:
    """Every way to make an output with this stamp. Raises TooMuchWorkError."""
    found = []
    for start, firing in _beginnings(scene, stamp, budget):

        def graph(world: PossibleWorld, firing: Firing = firing) -> ReadsByFiring:
            return world.graph(scene.chain.last, firing)

        for box, edges in explore(scene, start, budget, graph):
            if edges:
                found.append(Candidate(box, edges, math.exp(scene.log_mass(box))))
    return found


def infer(scene: Scene, stamp: int) -> Inference | None:
    """None if no firing can have made an output with this stamp."""
    try:
        found = candidates(scene, stamp, Budget(EXACT_STEPS))
    except TooMuchWorkError:
        return _estimate(scene, stamp)
    return summarise(scene.chain, found) if found else None


def _estimate(scene: Scene, stamp: int) -> Inference:
    samples: list[Candidate] = []
    trials = 0
    try:
        for drawn in _draws(scene, stamp):
            trials += 1
            samples += drawn
            if len(samples) >= MOST_SAMPLES:
                break
    except TooMuchWorkError:
        pass
    if len(samples) < FEWEST_SAMPLES:
        raise ProvenanceError(
            f"Only {len(samples)} of {trials} sampled runs of the chain made such an output before "
            "the work limit, which is too few to answer. Either it is most unlikely, or the count "
            "windows and triggers on inner views are too large: describe them in ticks instead."
        )
    samples = [sample._replace(weight=sample.weight / trials) for sample in samples]
    inference = summarise(scene.chain, samples)
    # In a large cone no graph is drawn twice, so a frequency would overstate each of them.
    logs: dict[frozenset[object], dict[frozenset[object], float]] = defaultdict(dict)
    for box, edges, _ in samples:
        logs[frozenset(edges.items())][frozenset(box.items())] = scene.log_mass(box)
    log, edges = max(
        ((_log_sum(list(logs[frozenset(s.edges.items())].values())), s.edges) for s in samples),
        key=lambda pair: pair[0],
    )
    inference.graph = _graph(scene.chain, edges, min(log - math.log(inference.evidence), 0.0))
    inference.approximations.append(
        f"Probabilities are estimated from {len(samples)} sampled runs, to about "
        f"{1 / math.sqrt(len(samples)):.2f}. A record called certain was in all of them, and a "
        "very unlikely one may be missing."
    )
    return inference


def _draws(scene: Scene, stamp: int) -> Iterator[list[Candidate]]:
    """For each random world, the ways in which it makes the output."""
    last, coin, budget = scene.chain.last, random.Random(stamp), Budget(SAMPLING_STEPS)
    try:
        # Most random phases fire at another tick, so they are settled exactly where that is cheap.
        beginnings = _beginnings(scene, stamp, Budget(EXACT_STEPS))
    except TooMuchWorkError:
        beginnings = []
    masses = [math.exp(scene.log_mass(box)) for box, _ in beginnings]
    total = sum(masses)
    while True:
        budget.spend(_STEPS_TO_START + len(masses) // 16)
        if beginnings:
            box, firing = coin.choices(beginnings, masses)[0]
            starts = [(dict(box), firing, total)]
        else:
            world = PossibleWorld(scene, {}, budget, coin)
            starts = [
                (_with_delay(scene, world.box, f, stamp), f, last.delay.probability(stamp - f.time))
                for f in world.stamped(last, stamp)
            ]
        yield [
            Candidate(box, edges, weight)
            for box, firing, weight in starts
            if (edges := PossibleWorld(scene, box, budget, coin).graph(last, firing))
        ]


def _log_sum(logs: Sequence[float]) -> float:
    top = max(logs)
    return top + math.log(sum(math.exp(log - top) for log in logs))


def distinct_graphs(found: Sequence[Candidate]) -> list[tuple[ReadsByFiring, float]]:
    """Each graph and its probability. A tie goes to more inner edges, then to earlier ones."""
    total = sum(candidate.weight for candidate in found)
    graphs: dict[frozenset[object], tuple[ReadsByFiring, float]] = {}
    for _, edges, weight in found:
        key = frozenset(edges.items())
        graphs[key] = (edges, graphs.get(key, (edges, 0.0))[1] + weight / total)

    def order(entry: tuple[ReadsByFiring, float]) -> tuple[float, int]:
        inner = (keys for reads in entry[0].values() for keys in reads if isinstance(keys, tuple))
        return -float(f"{entry[1]:.11e}"), -sum(map(len, inner))

    return sorted(graphs.values(), key=order)


def summarise(chain: TimedChain, found: Sequence[Candidate]) -> Inference:
    graphs = distinct_graphs(found)
    source_sets: dict[SourceSet, float] = defaultdict(float)
    used: dict[str, dict[int, float]] = {stage.name: defaultdict(float) for stage in chain.stages}
    for edges, probability in graphs:
        spans: dict[str, list[tuple[int, int]]] = {topic: [] for topic in chain.sources}
        for (name, key), reads in edges.items():
            used[name][key] += probability
            for source, window in zip(chain.named[name].inputs, reads, strict=True):
                if isinstance(window, range):
                    spans[source.view].append((window.start, window.stop))
        source_sets[tuple(map(joined, spans.values()))] += probability
    return Inference(
        evidence=sum(candidate.weight for candidate in found),
        source_sets=ranked(
            {spans: min(probability, 1.0) for spans, probability in source_sets.items()}
        ),
        records={
            topic: summed(
                Share(*span, probability)
                for spans, probability in source_sets.items()
                for span in spans[n]
            )
            for n, topic in enumerate(chain.sources)
        },
        tuples={name: totals(list(keys), list(keys.values())) for name, keys in used.items()},
        graph=_graph(chain, graphs[0][0], min(math.log(graphs[0][1]), 0.0)),
    )


def _graph(chain: TimedChain, edges: ReadsByFiring, log_probability: float) -> LikeliestGraph:
    keys = {s.name: sorted(key for name, key in edges if name == s.name) for s in chain.stages}
    return LikeliestGraph(log_probability, keys, lambda name, key: edges[name, key])
