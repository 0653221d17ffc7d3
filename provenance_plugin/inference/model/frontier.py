"""The polynomial solver, for chains whose firing times and windows do not depend on delays."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from provenance_plugin.inference.model import likeliest, sums, sweep
from provenance_plugin.inference.model.chain import TimedChain
from provenance_plugin.inference.model.cone import Cone, firing_keys
from provenance_plugin.inference.model.result import (
    Inference,
    LikeliestGraph,
    Reads,
    Share,
    SourceSet,
    joined,
    ranked,
    summed,
    totals,
)
from provenance_plugin.inference.model.views import TopicView

MOST_SETS = 1024  # source sets spelt out for each firing that can have made the output
_SPANS_SPELT_OUT = 100_000
_DOUBT = 1e-4  # an estimate claims neither certainty nor impossibility

_ESTIMATED = "Too many tuples are in doubt at once: each one's probability is an estimate."
_BEAM_SETS = (
    "There are too many source sets to weigh them all: a likelier one may exist, and the "
    "probabilities given are lower bounds."
)
_BEAM_GRAPH = "There are too many graphs to weigh them all: a likelier one may exist."


def suits(chain: TimedChain) -> bool:
    return all(
        chain.knows_firings(stage)
        and all(source.view in chain.sources for source in stage.inputs if source.counted)
        for stage in chain.stages
    )


def infer(chain: TimedChain, views: Mapping[str, TopicView], stamp: int) -> Inference | None:
    """None if no firing can have made an output with this stamp."""
    last, firings = chain.last, []
    since, before = stamp - last.delay.longest, stamp - last.delay.shortest + 1
    for key in firing_keys(last, views, since, before) if last.counted else last.triggers_of(stamp):
        time = int(views[last.inputs[0].view].ticks[key]) if last.counted else key
        if probability := last.delay.probability(stamp - time):
            firings.append((probability, key, time))
    options: list[Inference] = []
    for probability, key, time in sorted(firings, reverse=True):
        cone = Cone(chain, views, key, time, len(firings))
        if cone.root.may_exist[0]:
            # Once the graph is only a good one, a search under less likely firings adds little.
            settled = any(o.graph and _BEAM_GRAPH in o.approximations for o in options)
            options.append(_infer_firing(chain, cone, probability, with_graph=not settled))
    return _mixed(options) if len(options) > 1 else next(iter(options), None)


def _infer_firing(
    chain: TimedChain, cone: Cone, probability: float, *, with_graph: bool
) -> Inference:
    root = cone.root.bit(0)
    exists, exact_existence = _by_bit(cone, sums.existence)
    demanded, exact_demand = _by_bit(cone, sums.demand)
    exact = exact_existence and exact_demand
    given = exists.get(root, 1.0) or _DOUBT

    def used(bit: int) -> float:
        # Demand depends on the delays after a firing, and existence on those before it.
        estimate = min(demanded[bit] * exists.get(bit, 1.0) / given, 1.0)
        return estimate if exact else min(max(estimate, _DOUBT), 1 - _DOUBT)

    records = {
        topic: [Share(*span, 1.0) for span in cone.certain[topic]] for topic in chain.sources
    }
    probabilities = {name: level.fixed.astype(np.float64) for name, level in cone.levels.items()}
    probabilities[chain.last.name][0] = 1.0
    for step in cone.steps:
        if step.view not in records:
            probabilities[step.view][step.row] = used(step.bit) if step.bit else 1.0
        elif used(step.bit):
            records[step.view].append(Share(step.row, step.end, used(step.bit)))
    source_sets, exact_sets = _source_sets(chain, cone, given)
    graph, exact_graph = _graph(cone, given) if with_graph else (None, False)
    notes = ((_ESTIMATED, exact), (_BEAM_SETS, exact_sets), (_BEAM_GRAPH, exact_graph))
    return Inference(
        evidence=probability * given,
        source_sets=source_sets,
        records={topic: sorted(shares) for topic, shares in records.items()},
        tuples={
            name: (cone.levels[name].keys[p > 0], p[p > 0]) for name, p in probabilities.items()
        },
        graph=graph,
        approximations=[note for note, is_exact in notes if not is_exact],
    )


def _by_bit(
    cone: Cone, programme: Callable[[sweep.Pass], sweep.Weights]
) -> tuple[sweep.Weights, bool]:
    parts, exact = sweep.solve(cone.steps, cone.root.bit(0), programme)
    return {bit: probability for part in parts for bit, probability in part.items()}, exact


def _source_sets(
    chain: TimedChain, cone: Cone, given: float
) -> tuple[list[tuple[SourceSet, float]], bool]:
    runs = [step for step in cone.steps if step.view in chain.sources]
    spans = len(runs) + sum(map(len, cone.certain.values()))
    most = min(max(_SPANS_SPELT_OUT // (spans + 1), 12), MOST_SETS)
    parts, exact = sweep.solve(
        cone.steps, cone.root.bit(0), lambda order: sums.record_sets(order, chain.sources, most)
    )
    best = [(0.0, 0)]
    for part in parts:
        pairs = ((one, other) for n, one in enumerate(best, 1) for other in part[: most // n])
        best = sorted(((a[0] + b[0], a[1] | b[1]) for a, b in pairs), reverse=True)[:most]
    if not any(cone.certain.values()):
        # No source, no output. If thinning left nothing else, every possible record is named.
        best = [entry for entry in best if entry[1]] or [(-math.inf, sum(r.bit for r in runs))]

    def spelt_out(state: int) -> SourceSet:
        chosen = [run for run in runs if run.bit & state]
        return tuple(
            joined([*cone.certain[topic], *((r.row, r.end) for r in chosen if r.view == topic)])
            for topic in chain.sources
        )

    return ranked({spelt_out(state): min(math.exp(log) / given, 1.0) for log, state in best}), exact


def _graph(cone: Cone, given: float) -> tuple[LikeliestGraph | None, bool]:
    firings = [step for step in cone.steps if step.view in cone.levels]
    parts, exact = sweep.solve(firings, cone.root.bit(0), likeliest.likeliest_graph, likeliest.COST)
    present = {name: level.fixed.copy() for name, level in cone.levels.items()}
    present[cone.root.stage.name][0] = True
    log_probability = cone.log_bulk - math.log(given)
    for best in parts:
        if best is None:
            return None, exact
        log_probability += best.log_total
        trail = best.trail
        while trail:
            present[trail.step.view][trail.step.row] = True
            cone.levels[trail.step.view].delays[trail.step.row] = trail.delay
            trail = trail.earlier
    # Only what `reads` needs is kept, so that the cone's large arrays are freed.
    layout = {name: (lv.stage, lv.keys, lv.windows) for name, lv in cone.levels.items()}
    keys = {name: lv.keys[present[name]] for name, lv in cone.levels.items()}
    stamps = {name: (lv.times + lv.delays)[present[name]] for name, lv in cone.levels.items()}

    def reads(name: str, key: int) -> Reads:
        stage, all_keys, windows = layout[name]
        row = all_keys.searchsorted(key)
        found: list[Sequence[int]] = []
        for source, (starts, ends) in zip(stage.inputs, windows, strict=True):
            if source.view in keys:
                inside = (starts[row] <= stamps[source.view]) & (stamps[source.view] < ends[row])
                found.append(tuple(keys[source.view][inside].tolist()))
            else:
                found.append(range(starts[row], ends[row]))
        return tuple(found)

    return LikeliestGraph(
        min(log_probability, 0.0), {name: keys[name].tolist() for name in keys}, reads
    ), exact


def _mixed(options: list[Inference]) -> Inference:
    """One answer from those for each firing that can have made the output."""
    evidence = sum(option.evidence for option in options)
    weighted = [(option, option.evidence / evidence) for option in options]
    source_sets: dict[SourceSet, float] = defaultdict(float)
    graphs = []
    for option, weight in weighted:
        for source_set, probability in option.source_sets:
            source_sets[source_set] += weight * probability
        if graph := option.graph:
            graphs.append(graph._replace(log_probability=graph.log_probability + math.log(weight)))
    notes = [note for option in options for note in option.approximations]
    if sum(source_sets.values()) < 1 - 1e-9:
        notes.append(_BEAM_SETS)
    return Inference(
        evidence=evidence,
        source_sets=ranked(source_sets),
        records={
            topic: summed(
                share._replace(probability=share.probability * weight)
                for option, weight in weighted
                for share in option.records[topic]
            )
            for topic in options[0].records
        },
        tuples={
            name: totals(
                np.concatenate([option.tuples[name][0] for option in options]),
                np.concatenate([option.tuples[name][1] * weight for option, weight in weighted]),
            )
            for name in options[0].tuples
        },
        graph=max(graphs, key=lambda graph: graph.log_probability, default=None),
        approximations=list(dict.fromkeys(notes)),
    )
