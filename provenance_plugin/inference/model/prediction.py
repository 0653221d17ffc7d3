"""The accuracy to expect of timing alone, from a chain and nothing else.

The windows' geometry repeats with the least common multiple of the periods. Over one such cycle,
the mean probability of the best answer is how often it will be right.
"""

import math
import random
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.inference.model.chain import Delay, TimedChain
from provenance_plugin.inference.model.engine import Engine
from provenance_plugin.inference.model.views import ReadEarlierError, TopicView

MOST_OUTPUTS = 2000
FEWEST_OUTPUTS = 3
MOST_TRIALS = 200_000
MOST_RECORDS = 5_000_000


@dataclass(frozen=True)
class Blame:
    """What would change if one PE always took its likeliest delay."""

    name: str
    share: float  # of the doubt about the graph
    accuracy_if_steady: float
    source_accuracy_if_steady: float


@dataclass(frozen=True)
class Prediction:
    accuracy: float  # of the whole graph
    source_accuracy: float
    cause: str | None  # the PE with the largest share
    pes: list[Blame]
    outputs: int  # how many were weighed
    margin: float  # a 95% bound on the sampling error; 0 if the whole cycle was weighed
    approximations: list[str]


def predict(chain: TimedChain, rate: float | None = None, seconds: float = 10) -> Prediction:
    """`rate` is each source's records per tick. Without it, no first window is empty."""
    if chain.counts and rate is None:
        raise ProvenanceError(
            "This chain counts records, so its accuracy depends on how fast they come. "
            "Give each source's records per second with --rate."
        )
    variants = [chain] + [
        chain.with_stage(replace(stage, delay=Delay.of({stage.delay.likeliest: 1})))
        for stage in chain.stages
    ]
    stamps, whole_cycle = _stamps(chain, repeat=rate is not None)
    deadline, rng = time.monotonic() + seconds, np.random.default_rng(0)
    rows, notes, outputs = [], dict[str, None](), 0
    for stamp in stamps:
        if outputs == MOST_OUTPUTS or (
            time.monotonic() > deadline + (0 if outputs >= FEWEST_OUTPUTS else 3 * seconds)
        ):
            whole_cycle = False
            break
        if row := _weigh(variants, stamp, rate, rng, notes):
            rows.append(row)
            outputs += 1
    table = np.array(rows).reshape(len(rows), len(variants), 4)
    weights = table[:, :, 0]
    if not rows or not weights[:, 0].any():
        raise ProvenanceError(
            "This chain made no output in any run that was tried. Check that each PE's windows "
            "can catch the tuples of the PE before it, and check the rate."
        )
    # A steadied PE may miss the next one's windows altogether, which leaves nothing to average.
    total = weights.sum(axis=0)
    means = (table[:, :, 1:] * weights[:, :, None]).sum(axis=0) / np.maximum(total, 1e-300)[:, None]
    gains = np.maximum(means[1:, 2] - means[0, 2], 0).round(9)
    errors = (table[:, 0, 1:3] - means[0, :2]) * weights[:, :1] / total[0]
    margin = 1.96 * math.sqrt((errors**2).sum(axis=0).max()) if outputs >= FEWEST_OUTPUTS else 1.0
    return Prediction(
        accuracy=float(means[0, 0]),
        source_accuracy=float(means[0, 1]),
        cause=chain.stages[int(gains.argmax())].name if gains.any() else None,
        pes=[
            Blame(stage.name, float(gain / (gains.sum() or 1)), float(mean[0]), float(mean[1]))
            for stage, gain, mean in zip(chain.stages, gains, means[1:], strict=True)
        ],
        outputs=outputs,
        margin=0.0 if whole_cycle else margin,
        approximations=list(notes)[:3],
    )


def _stamps(chain: TimedChain, repeat: bool) -> tuple[Iterator[int], bool]:
    """Stamps from one cycle in random order, and whether they are each of them once."""
    last = chain.last
    cycle = math.lcm(*(stage.every for stage in chain.stages if not stage.counted))
    # Where a stamp names its trigger, the last delay changes nothing.
    one_trigger = not last.counted and last.delay.longest - last.delay.shortest < last.every
    step = last.every if one_trigger else 1
    first = (last.phase or 0) + last.delay.likeliest
    count, rng = min(cycle, 2**56) // step, random.Random(0)
    if repeat or count > MOST_TRIALS:
        return (first + step * rng.randrange(count) for _ in range(MOST_TRIALS)), False
    return (first + step * place for place in rng.sample(range(count), count)), True


def _weigh(
    variants: list[TimedChain],
    stamp: int,
    rate: float | None,
    rng: np.random.Generator,
    notes: dict[str, None],
) -> list[tuple[float, float, float, float]]:
    """For each variant: how probable its output, graph and sources are, and the graph's log."""
    chain, seed = variants[0], int(rng.integers(2**32))
    since, before = chain.boundary(stamp)
    while True:
        views = {
            topic: _source(chain, topic, since, before, rate, np.random.default_rng([seed, number]))
            for number, topic in enumerate(chain.sources)
        }
        try:
            if (first := Engine(chain, views).from_timing(stamp)) is None:
                return []
            found = [first, *(Engine(each, views).from_timing(stamp) for each in variants[1:])]
        except ReadEarlierError:
            since -= 3 * (before - since)
            continue
        notes.update(dict.fromkeys(first.approximations))
        return [
            (f.evidence, f.graph.probability, f.source_sets[0][1], f.graph.log_probability)
            if f and f.graph
            else (0.0, 0.0, 0.0, 0.0)
            for f in found
        ]


def _source(
    chain: TimedChain,
    topic: str,
    since: int,
    before: int,
    rate: float | None,
    rng: np.random.Generator,
) -> TopicView:
    if rate is None:
        # One record between each two window edges stands for any number of them.
        readers = [(s, i) for s in chain.stages for i in s.inputs if i.view == topic]
        step = math.gcd(*(n for s, i in readers for n in (s.every, s.phase or 0, i.window)))
        _check_size((before - since) / step)
        ticks, position = np.arange(since + -since % step, before, step), 0
    else:
        _check_size(expected := rate * (before - since))
        # Drawn backwards from the end, so that a longer range keeps the same latest records.
        position = int(rng.integers(2**40))
        ages = rng.exponential(1 / rate, int(expected + 8 * math.sqrt(expected)) + 20).cumsum()
        ticks = before - 1 - ages[ages < before - since].astype(np.int64)[::-1]
        position -= len(ticks)
    return replace(TopicView.of(topic, ticks), since=since, position=position)


def _check_size(records: float) -> None:
    if records > MOST_RECORDS:
        raise ProvenanceError(
            f"One output of this chain would span over {MOST_RECORDS:,} source records. "
            "Check the windows and the rate, or use a larger 'tick_ms'."
        )
