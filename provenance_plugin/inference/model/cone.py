"""The firings that can reach one output, reduced to the few whose delays interact.

A firing is *demanded* if its tuple would land in a demanded window, and it *exists* if something
lands in its own. It is in the graph when both hold. Array passes find the firings for which both
are certain (*fixed*), or either is impossible; the rest are *varying*, and get a bit each.

A fixed firing that straddles no edge of a varying window is independent of all others, and takes
its likeliest class of delays here, in bulk. Only the others become `Step`s for the dynamic
programme. They lie at the rim of the cone and beside gaps in the data, however wide the windows.
"""

from collections.abc import Iterator, Mapping
from functools import reduce
from operator import and_
from typing import NamedTuple

import numpy as np

from provenance_plugin.errors import ProvenanceError, quoted
from provenance_plugin.formats.journal_columns import Ints
from provenance_plugin.inference.model.chain import Stage, TimedChain
from provenance_plugin.inference.model.result import CLOSE, Spans, joined
from provenance_plugin.inference.model.views import Flags, TopicView

MOST_CELLS = 12_000_000  # firings in a cone, times their possible delays
MOST_STEPS = 30_000


class DelayClass(NamedTuple):
    """One class of a firing's delays: those that land in the same windows."""

    probability: float
    fixed: tuple[int, ...]  # identifies the fixed windows that it lands in; empty for none
    fixed_edges: int
    varying: int  # the bits of the varying ones
    delay: int


class ConeStep(NamedTuple):
    """A firing, or a run of source records that the same windows hold."""

    bit: int  # 0 for a fixed firing
    exists: bool  # for certain
    outcomes: tuple[DelayClass, ...]
    view: str
    row: int  # the firing's place in its level, or the run's first record
    depth: int  # the PE's distance from the end of the chain's list
    time: int
    end: int = 0  # one past the run's last record


class Level:
    """One PE's firings. A window is a range of ticks, or of indexes where it reads a source."""

    def __init__(
        self, stage: Stage, depth: int, keys: Ints, times: Ints, views: Mapping[str, TopicView]
    ) -> None:
        self.stage, self.depth, self.keys, self.times = stage, depth, keys, times
        self.windows = list(self._windows(views))
        self.may_exist, self.exists, self.may_be_demanded, self.demanded = np.zeros(
            (4, len(keys)), bool
        )
        self.reaches: list[_WindowsReached] = []
        self.delays = np.full(len(keys), stage.delay.shortest)  # in the likeliest graph
        self.first_bit = 0

    def _windows(self, views: Mapping[str, TopicView]) -> Iterator[tuple[Ints, Ints]]:
        for number, source in enumerate(self.stage.inputs):
            view = views.get(source.view)
            if view is None:
                yield self.times - source.window, self.times
                continue
            ends = self.keys + 1 if self.stage.counted and number == 0 else view.indexes(self.times)
            if not source.counted:
                yield view.indexes(self.times - source.window), ends
                continue
            if len(ends):
                view.back(int(ends[0]), source.window)
            yield np.maximum(ends - source.window, 0), ends

    def classify(self, first_bit: int) -> None:
        self.fixed: Flags = self.demanded & self.exists
        self.varying: Flags = self.may_be_demanded & self.may_exist & ~self.fixed
        self.fixed_rank, self.varying_rank = _ranks(self.fixed), _ranks(self.varying)
        self.first_bit = first_bit

    def bit(self, row: int) -> int:
        return 1 << (self.first_bit + int(self.varying_rank[row])) if self.varying[row] else 0


class _WindowsReached:
    """For each row and delay, the consumer's windows [low, high) that the tuple lands in."""

    def __init__(self, consumer: Level, number: int, landings: Ints) -> None:
        starts, ends = consumer.windows[number]
        self.consumer = consumer
        self.low = ends.searchsorted(landings, "right")
        self.high = starts.searchsorted(landings, "right")

    def hits(self, windows: Flags) -> Flags:
        rank = _ranks(windows)
        return rank[self.high] > rank[self.low]

    def among(self, rank: Ints) -> tuple[Ints, Ints]:
        """The same ranges, counting only some windows. An empty range is (0, 0)."""
        low, high = rank[self.low], rank[self.high]
        filled = high > low
        return low * filled, high * filled


class Cone:
    def __init__(
        self, chain: TimedChain, views: Mapping[str, TopicView], key: int, time: int, cones: int
    ) -> None:
        """`cones` is how many the answer needs, which share the limit on size."""
        self._chain, self._views = chain, views
        self._most_cells = min(MOST_CELLS, 4 * MOST_CELLS // cones)
        self.root = Level(chain.last, 0, np.array([key]), np.array([time]), views)
        self.levels = {chain.last.name: self.root}  # from the output towards the sources
        self.steps: list[ConeStep] = []
        self.certain: dict[str, Spans] = {}
        self.log_bulk = 0.0  # of the likeliest classes of the firings that need no step
        self._bits = 0
        self._lay_out()
        self._find_existence()
        self._find_demand()
        for level in list(self.levels.values())[1:]:
            self._add_firings(level)
        for topic in chain.sources:
            self._add_records(topic)

    def _readers(self, view: str) -> list[tuple[Level, int]]:
        return [
            (level, number)
            for level in self.levels.values()
            for number, source in enumerate(level.stage.inputs)
            if source.view == view and len(level.keys)
        ]

    def _lay_out(self) -> None:
        cells = 0
        for depth, stage in enumerate(reversed(self._chain.stages[:-1]), 1):
            readers = self._readers(stage.name)
            keys = times = np.zeros(0, np.int64)
            if readers:
                since = min(int(level.windows[n][0][0]) for level, n in readers)
                before = max(int(level.windows[n][1][-1]) for level, n in readers)
                span = firing_keys(
                    stage, self._views, since - stage.delay.longest, before - stage.delay.shortest
                )
                cells += len(span) * len(stage.delay.ticks) * len(readers)
                if cells > self._most_cells:
                    raise _too_large(stage.name)
                keys = np.arange(span.start, span.stop, span.step)
                times = self._views[stage.inputs[0].view].ticks[keys] if stage.counted else keys
            level = self.levels[stage.name] = Level(stage, depth, keys, times, self._views)
            landings = times[:, None] + np.array(stage.delay.ticks)
            level.reaches = [
                _WindowsReached(reader, number, landings) for reader, number in readers
            ]

    def _find_existence(self) -> None:
        for level in reversed(self.levels.values()):
            for source, (starts, ends) in zip(level.stage.inputs, level.windows, strict=True):
                if source.view in self._views:
                    level.exists |= ends > starts
            level.may_exist |= level.exists
            for reach in level.reaches:
                size, some, sure = len(reach.consumer.keys), level.may_exist, level.exists
                reach.consumer.may_exist |= _covered(reach.low[some], reach.high[some], size)
                reach.consumer.exists |= _covered(reach.low[sure, -1], reach.high[sure, 0], size)

    def _find_demand(self) -> None:
        self.root.demanded[0] = self.root.may_be_demanded[0] = True
        for level in self.levels.values():
            if level.reaches:
                surely = [reach.hits(reach.consumer.demanded) for reach in level.reaches]
                level.demanded = np.logical_or.reduce(surely).all(axis=1)
            for reach in level.reaches:
                level.may_be_demanded |= reach.hits(reach.consumer.may_be_demanded).any(axis=1)
            level.classify(self._bits)
            self._bits += int(level.varying_rank[-1])

    def _add_firings(self, level: Level) -> None:
        if not level.reaches:
            return
        delay = level.stage.delay
        landing = _Landing(level.reaches)
        stepped = level.varying | (level.fixed & landing.interacts())
        self._choose_in_bulk(level, landing, np.flatnonzero(level.fixed & ~stepped))
        for row in self._rows(stepped, level.stage.name):
            outcomes = landing.outcomes(row, delay.ticks, delay.probabilities)
            if level.fixed[row]:
                # The windows that hold it whatever its delay would tie independent steps together.
                always = reduce(and_, (outcome.varying for outcome in outcomes))
                outcomes = tuple(o._replace(varying=o.varying ^ always) for o in outcomes)
            self.steps.append(
                ConeStep(
                    level.bit(row), bool(level.exists[row]), outcomes,
                    level.stage.name, row, level.depth, int(level.times[row]),
                )
            )  # fmt: skip

    def _choose_in_bulk(self, level: Level, landing: "_Landing", rows: Ints) -> None:
        # The classes of these rows are runs of neighbouring delays, so a running sum finds them.
        fixed = landing.fixed[:, rows]
        same = (fixed[:, :, 1:] == fixed[:, :, :-1]).all(axis=0)
        ambiguous = ~same.all(axis=1)
        if not ambiguous.any():
            return
        rows, same, delay = rows[ambiguous], same[ambiguous], level.stage.delay
        edges = landing.fixed_edges[rows]
        run = best = np.full(len(rows), delay.probabilities[0])
        best_edges, best_delay = edges[:, 0], level.delays[rows]
        for column in range(1, len(delay.ticks)):
            run = run * same[:, column - 1] + delay.probabilities[column]
            better = (run > best + CLOSE) | ((run > best - CLOSE) & (edges[:, column] > best_edges))
            best = np.where(better, run, best)
            best_edges = np.where(better, edges[:, column], best_edges)
            best_delay = np.where(better, delay.ticks[column], best_delay)
        level.delays[rows] = best_delay
        self.log_bulk += float(np.log(best).sum())

    def _add_records(self, topic: str) -> None:
        self.certain[topic] = ()
        if not (readers := self._readers(topic)):
            return
        cuts = np.unique(
            np.concatenate([edge for level, n in readers for edge in level.windows[n]])
        )
        landing = _Landing(
            [_WindowsReached(level, number, cuts[:-1, None]) for level, number in readers]
        )
        certain = landing.fixed_edges[:, 0] > 0
        changes = cuts[np.flatnonzero(np.diff(certain, prepend=False, append=False))].tolist()
        self.certain[topic] = joined(zip(changes[::2], changes[1::2], strict=True))
        depth = max(level.depth for level, _ in readers)
        for row in self._rows(~certain & landing.varying.any(axis=(0, 2)), topic):
            start, end = cuts[row : row + 2].tolist()
            time = int(self._views[topic].ticks[start]) - 1  # before every firing that reads it
            outcomes = landing.outcomes(row, (0,), (1.0,))
            self.steps.append(
                ConeStep(1 << self._bits, True, outcomes, topic, start, depth, time, end)
            )
            self._bits += 1

    def _rows(self, chosen: Flags, view: str) -> list[int]:
        rows: list[int] = np.flatnonzero(chosen).tolist()
        if len(self.steps) + len(rows) > MOST_STEPS:
            raise _too_large(view)
        return rows


class _Landing:
    """Where a view's tuples land: arrays by (low and high of each reader), row and delay."""

    def __init__(self, reaches: list[_WindowsReached]) -> None:
        self._first_bits = [reach.consumer.first_bit for reach in reaches]
        self.fixed = np.array([end for r in reaches for end in r.among(r.consumer.fixed_rank)])
        self.varying = np.array([end for r in reaches for end in r.among(r.consumer.varying_rank)])
        self.fixed_edges: Ints = (self.fixed[1::2] - self.fixed[::2]).sum(axis=0)

    def interacts(self) -> Flags:
        """Rows whose delay matters to a varying window, or decides whether a PE reads them."""
        straddles = (self.varying != self.varying[:, :, :1]).any(axis=(0, 2))
        read = self.fixed[1::2] > 0
        return np.asarray(straddles | (read != read[:, :, :1]).any(axis=(0, 2)))

    def outcomes(
        self, row: int, delays: tuple[int, ...], probabilities: tuple[float, ...]
    ) -> tuple[DelayClass, ...]:
        classes: dict[tuple[tuple[int, ...], int], DelayClass] = {}
        columns = self.fixed[:, row].T.tolist(), self.varying[:, row].T.tolist()
        for fixed, varying, delay, probability in zip(*columns, delays, probabilities, strict=True):
            bits = 0
            for first, low, high in zip(self._first_bits, varying[::2], varying[1::2], strict=True):
                bits |= ((1 << high) - (1 << low)) << first
            edges = sum(fixed[1::2]) - sum(fixed[::2])
            key = (tuple(fixed) if edges else (), bits)
            known = classes.get(key) or DelayClass(0.0, key[0], edges, bits, delay)
            classes[key] = DelayClass(known.probability + probability, *known[1:])
        return tuple(classes.values())


def firing_keys(stage: Stage, views: Mapping[str, TopicView], since: int, before: int) -> range:
    """The keys of the firings in [since, before), of a PE whose firing times are known."""
    if not stage.counted:
        return stage.triggers(since, before)
    view = views[stage.inputs[0].view]
    first = view.index(since)
    first += ((stage.phase or 0) - view.position - first - 1) % stage.every
    return range(first, view.index(before), stage.every)


def _ranks(flags: Flags) -> Ints:
    """How many flags are set before each place, and before the end."""
    ranks = np.zeros(len(flags) + 1, np.int32)
    flags.cumsum(out=ranks[1:])
    return ranks  # type: ignore[return-value]  # half the memory of 64 bits


def _covered(low: Ints, high: Ints, size: int) -> Flags:
    """Which of `size` places lie in any of the ranges [low, high)."""
    filled = high > low
    opened = np.bincount(low[filled], minlength=size + 1)
    closed = np.bincount(high[filled], minlength=size + 1)
    return (opened - closed).cumsum()[:size] > 0


def _too_large(view: str) -> ProvenanceError:
    return ProvenanceError(
        f"Too many tuples of {quoted(view)} can reach one output: the limits are {MOST_CELLS:,} "
        f"firings times delays, of which {MOST_STEPS:,} firings may be in doubt. "
        "Check the windows, or use a larger 'tick_ms'."
    )
