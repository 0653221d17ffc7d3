"""Measures a PE's phase and delays from a time range whose inputs and outputs were all kept.

A stamp is trigger plus delay, so stamps alone cannot tell a later phase from a longer delay.
Values can: only the true window gives the stored one. Where they do not settle it, the draft's
phase is kept, or else the one with the tightest and then the shortest delays, and a note says so.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from provenance_plugin.errors import ProvenanceError, quoted
from provenance_plugin.formats.journal_columns import Ints
from provenance_plugin.inference.model.chain import Delay, Stage
from provenance_plugin.inference.model.cone import Level, firing_keys
from provenance_plugin.inference.model.operators import Operator, rounding_error, same_value
from provenance_plugin.inference.model.views import Flags, Output, TopicView

FEWEST_OUTPUTS = 10
MOST_PHASES = 1_000_000
MOST_FIRINGS = 5_000_000
_PERIODS_BACK = 3  # in which an output's value is looked for, to find the phase
_LONGEST_STALL = 64  # firings
_LEAST_MATCHED = 0.6  # of outputs and firings, for the description to be believed
_VOTERS = 200
_VOTING_WORK = 5_000_000


@dataclass(frozen=True)
class Measurement:
    stage: Stage
    outputs: int
    notes: list[str]


def measure(
    stage: Stage,
    inputs: Mapping[str, TopicView],
    own: TopicView,
    operator: Operator | None = None,
    tolerance: float = 0,
) -> Measurement:
    """`inputs` holds each view that the PE reads, and `own` is what it wrote."""
    if stage.every > MOST_PHASES:
        raise ProvenanceError(
            f"PE {quoted(stage.name)}: 'every' is over {MOST_PHASES:,}, which is too many phases "
            "to try. Use a larger 'tick_ms'."
        )
    notes = []
    if operator is not None:
        tolerance += rounding_error(view.values for view in inputs.values())
        try:
            return _Meter(stage, inputs, own, operator, tolerance).measure()
        except _ValuesDifferError:
            notes.append(
                f"PE {quoted(stage.name)}: its operator does not give the values on "
                f"{own.topic}, so they were not used. Check 'operator', 'window' and 'value'."
            )
    measured = _Meter(stage, inputs, own, None, 0).measure()
    return replace(measured, notes=notes + measured.notes)


class _ValuesDifferError(Exception):
    pass


class _Meter:
    def __init__(
        self,
        stage: Stage,
        inputs: Mapping[str, TopicView],
        own: TopicView,
        operator: Operator | None,
        tolerance: float,
    ) -> None:
        self._stage, self._inputs = stage, inputs
        self._operator, self._tolerance = operator, tolerance
        self._counted = inputs[stage.inputs[0].view]
        self._name = f"PE {quoted(stage.name)}"
        self._values: dict[tuple[int, ...], Any] = {}
        self._work = 0
        self._notes: list[str] = []
        # Stamps cannot show whole periods of delay, so the draft's are kept.
        self._least = 0 if stage.counted else stage.delay.shortest // stage.every * stage.every
        self._since = self._first_covered_tick(own)
        self._outputs = [each for each in own.outputs() if self._has_history(each.tick)]
        if len(self._outputs) < FEWEST_OUTPUTS:
            raise ProvenanceError(
                f"{self._name} has {len(self._outputs)} outputs on {own.topic} whose inputs were "
                f"also kept, and calibration needs {FEWEST_OUTPUTS}. Give a longer time range."
            )

    def measure(self) -> Measurement:
        stage = replace(self._stage, phase=self._phase())
        before = self._outputs[-1].tick + 1
        since = self._since if stage.counted else self._outputs[0].tick - self._least
        since = max(self._since, since - _LONGEST_STALL * stage.every)
        keys = firing_keys(stage, self._inputs, since, before)
        if len(keys) > MOST_FIRINGS:
            raise ProvenanceError(f"{self._name} fires too often in this time range. Shorten it.")
        level = self._level(np.arange(keys.start, keys.stop, keys.step))
        level = self._level(level.keys[_filled(level)])
        stamps = np.array([output.tick for output in self._outputs])
        latest = level.times.searchsorted(stamps - self._least, "right") - 1
        rows = self._by_value(level, latest) if self._operator else _by_order(latest)
        matched = rows >= 0
        if self._operator and matched.mean() < _LEAST_MATCHED:
            raise _ValuesDifferError
        self._check_counts(rows[matched], len(rows))
        delays = Counter((stamps[matched] - level.times[rows[matched]]).tolist())
        return Measurement(replace(stage, delay=Delay.of(delays)), delays.total(), self._notes)

    def _first_covered_tick(self, own: TopicView) -> int:
        """The earliest firing time whose windows lie within what was read."""
        firsts = [int(view.ticks[0]) for view in (own, *self._inputs.values()) if len(view.ticks)]
        since = min(firsts, default=0) - self._least - _PERIODS_BACK * self._stage.every
        for source in self._stage.inputs:
            view = self._inputs[source.view]
            if view.since is not None and not source.counted:
                since = max(since, view.since + source.window)
            elif view.since is not None:
                enough = len(view.ticks) >= source.window
                since = max(since, int(view.ticks[source.window - 1]) + 1 if enough else 2**62)
        return since

    def _has_history(self, stamp: int) -> bool:
        reach = _PERIODS_BACK * self._stage.every
        if self._stage.counted:
            since, before = self._counted.ticks.searchsorted([self._since, stamp + 1])
            return bool(before - since >= reach)
        return stamp - self._least - reach >= self._since

    def _level(self, keys: Ints) -> Level:
        times = self._counted.ticks[keys] if self._stage.counted else keys
        return Level(self._stage, 0, keys, times, self._inputs)

    def _latest_keys(self, stamps: Ints) -> Ints:
        """For each stamp, the key of the last firing that could give it, at any phase."""
        if self._stage.counted:
            return self._counted.ticks.searchsorted(stamps, "right") - 1
        return stamps - self._least

    @property
    def _shift(self) -> int:
        """What turns a key into its phase."""
        return self._counted.position + 1 if self._stage.counted else 0

    def _phase(self) -> int:
        given, every = self._stage.phase, self._stage.every
        if given is not None and self._operator is None:
            return given
        voters = self._outputs[:: len(self._outputs) // _VOTERS + 1]
        votes = self._votes(voters)
        if given is not None and votes[given] >= 0.9 * votes.max():
            return given
        plausible = votes == votes.max()
        stamps = np.array([output.tick for output in voters])
        latest = self._latest_keys(stamps)
        # Between the phases at which some delay wraps round, a later one only shortens them all.
        ends = np.flatnonzero(plausible & ~np.roll(plausible, -1))
        phases = np.union1d(ends, (latest + self._shift) % every)
        if self._stage.counted:
            phases = np.arange(every)[:: every // 10_000 + 1]

        def looseness(phase: int) -> tuple[float, float]:
            keys = latest - (latest + self._shift - phase) % every
            delays = stamps - (self._counted.ticks[keys] if self._stage.counted else keys)
            return float(np.abs(delays - np.median(delays)).sum()), float(delays.sum())

        phase: int = min(np.union1d(phases[plausible[phases]], ends).tolist(), key=looseness)
        if given is not None:
            self._notes.append(f"{self._name}: the values fit phase {phase}, and not {given}.")
        elif plausible.sum() > 1 and not self._stage.counted:
            self._notes.append(
                f"{self._name}: {plausible.sum()} phases fit, because a stamp cannot tell a later "
                f"trigger from a longer delay. Phase {phase} gives the shortest delays. If it is "
                "not the real one, give 'phase'" + ("." if self._operator else " or 'operator'.")
            )
        return phase

    def _votes(self, voters: list[Output]) -> Ints:
        """For each phase, how many outputs it can explain."""
        every = self._stage.every
        votes = np.zeros(every, np.int64)
        for output in voters:
            latest = int(self._latest_keys(np.array([output.tick]))[0])
            periods = _PERIODS_BACK if self._operator else 1
            level = self._level(np.arange(latest + 1 - periods * every, latest + 1))
            fits = _filled(level)
            if self._operator:
                edges = np.array([edge for window in level.windows for edge in window])
                changed = np.r_[True, (edges[:, 1:] != edges[:, :-1]).any(axis=0)]
                if changed.sum() * (edges[1::2] - edges[::2]).sum(axis=0).max() > 20 * _VOTING_WORK:
                    raise ProvenanceError(
                        f"{self._name} has too many possible windows to find its phase by value. "
                        "Remove its 'operator' for calibration, and give its 'phase'."
                    )
                gives = [self._gives(level, int(row), output) for row in np.flatnonzero(changed)]
                fits &= np.array(gives)[changed.cumsum() - 1]
            votes[np.unique((level.keys[fits] + self._shift) % every)] += 1
            self._work += every
            if self._work > _VOTING_WORK:
                break
        return votes

    def _gives(self, level: Level, row: int, output: Output) -> bool:
        window = tuple(int(edge[row]) for edges in level.windows for edge in edges)
        if window not in self._values and self._operator:
            spans = zip(self._stage.inputs, window[::2], window[1::2], strict=True)
            values = [list(self._inputs[i.view].values[start:end]) for i, start, end in spans]
            self._work += sum(map(len, values))
            try:
                self._values[window] = self._operator(*values)
            except Exception:  # the real PE emitted a value, so this was not its window
                self._values[window] = object()
        return same_value(self._values[window], output.value, self._tolerance)

    def _by_value(self, level: Level, latest: Ints) -> Ints:
        """For each output, the firing that gives its value, or -1."""
        rows, used = np.full(len(latest), -1), set()
        for place in reversed(range(len(latest))):
            output, last = self._outputs[place], int(latest[place])
            if last >= 0 and last not in used and self._gives(level, last, output):
                rows[place] = last
                used.add(last)
        # A value that several firings give, such as a range of 0, is no proof of a long delay.
        for place in np.flatnonzero(rows < 0).tolist():
            near = range(max(latest[place] - _LONGEST_STALL, 0), latest[place] + 1)
            giving = [row for row in near if self._gives(level, row, self._outputs[place])]
            if len(giving) == 1 and giving[0] not in used:
                rows[place] = giving[0]
                used.add(giving[0])
        return rows

    def _check_counts(self, rows: Ints, outputs: int) -> None:
        firings = int(rows.max() - rows.min()) + 1 if len(rows) else 0
        if len(rows) < _LEAST_MATCHED * max(firings, outputs) or len(rows) < FEWEST_OUTPUTS // 2:
            raise ProvenanceError(
                f"{self._name} made {outputs} outputs, where its 'window' and 'every' give "
                f"{firings} firings with an input. Check those keys, its 'topic' and 'tick_ms'."
            )
        if len(rows) < max(firings, outputs):
            self._notes.append(
                f"{self._name}: {outputs - len(rows)} of {outputs} outputs fit no firing, and "
                f"{firings - len(rows)} firings have no output. They were left out."
            )


def _filled(level: Level) -> Flags:
    return np.asarray(np.any([ends > starts for starts, ends in level.windows], axis=0))


def _by_order(latest: Ints) -> Ints:
    """Each output's firing: the last before it, or an earlier one where a stall queued them."""
    vacant = np.setdiff1d(np.arange(latest.max() + 1), latest)
    vacant = vacant[vacant > latest.min()]
    rows, taken = np.full(len(latest), -1), latest.max() + 1
    for place in reversed(range(len(latest))):
        row = min(latest[place], taken - 1)
        low, high = vacant.searchsorted([row - _LONGEST_STALL, row + 1])
        if row == latest[place] or high > low:  # otherwise it repeats another output
            rows[place] = taken = row
    return rows
