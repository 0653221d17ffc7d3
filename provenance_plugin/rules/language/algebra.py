"""One selector after another: `downstream` picks a member's outputs, and `upstream` their inputs.

The result is again a selector, so any number of them cascade. It always holds every cause, and it
is exact where the table says so. Both sides are first spread into unions of intersections.

    downstream     upstream       result               exact when
    last(n)        last(m)        last(n + m - 1)      one to one
    between(a, b)  between(c, d)  between(a+c, b+d)    one to one, evenly spaced
    no values      last(1)        downstream           one to one
    anything       x & where(p)   (result) & where(p)  the result for x is
    where(p)       anything       p is dropped         never: p tests values that were not kept
"""

from dataclasses import dataclass, replace
from enum import IntEnum
from itertools import product
from math import isclose

from provenance_plugin.rules.language.selectors import (
    AllOf,
    AnyOf,
    Between,
    Chain,
    Last,
    Selector,
    Where,
    where,
)

EVERYTHING = where("true")
_SAME_KEY = where("true", per_key=True)
_MAX_ALTERNATIVES = 16
_MAX_CONDITIONS = 16

_Conditions = list[Selector]  # primitives, each applied to the whole history, intersected


class Carries(IntEnum):
    """What is known of a member's outputs. Each level includes those before it."""

    NOTHING = 0
    KEY = 1  # each has its trigger's key
    TIME = 2  # it reads one topic, and each output has its trigger's time fields
    ONE_TO_ONE = 3  # one output for each input, and the next member gets them all, in order


@dataclass(frozen=True)
class Flow:
    """Facts about a member that let its rule compose more tightly. The default assumes none."""

    carries: Carries = Carries.NOTHING
    period: float | None = None  # its inputs come in order, this many seconds of event time apart
    per_key: bool = False  # the period is that of each key, not of the whole stream


@dataclass(frozen=True)
class Bound:
    selector: Selector
    loose: tuple[str, ...] = ()  # why it may select more than the causes

    @property
    def exact(self) -> bool:
        return not self.loose

    def __str__(self) -> str:
        quality = "exact" if self.exact else f"a bound: {'; '.join(self.loose)}"
        return f"{self.selector}  ({quality})"


def union(bounds: list[Bound]) -> Bound:
    selectors = list(dict.fromkeys(bound.selector for bound in bounds))
    loose = tuple(dict.fromkeys(reason for bound in bounds for reason in bound.loose))
    if EVERYTHING in selectors:
        return Bound(EVERYTHING, loose)
    if sum(len(list(selector.primitives())) for selector in selectors) > 500:
        return Bound(EVERYTHING, (*loose, "the rules have too many terms"))
    return Bound(AnyOf.of(*selectors), loose)


def cascade(downstream: Bound, upstream: Bound, flow: Flow, *, in_step: bool) -> Bound:
    """`in_step` says that the final output has the key and time of the newest inner record."""
    inherited = tuple(dict.fromkeys(downstream.loose + upstream.loose))
    if in_step and _is_trigger(downstream.selector) and _reads_alike(upstream.selector, flow):
        return Bound(upstream.selector, inherited)
    if (
        flow.carries == Carries.ONE_TO_ONE
        and _is_trigger(upstream.selector)
        and _is_carried(downstream.selector)
    ):
        return Bound(downstream.selector, inherited)
    downs, downs_lossless = _spread(downstream.selector)
    ups, ups_lossless = _spread(upstream.selector)
    bound = union([_pair(down, up, flow, in_step) for down, up in product(downs, ups)])
    loose = inherited + bound.loose
    if not (downs_lossless and ups_lossless):
        loose += ("a count of filtered elements has no fixed extent",)
    return Bound(bound.selector, tuple(dict.fromkeys(loose)))


def _is_trigger(selector: Selector) -> bool:
    return isinstance(selector, Last) and selector.count == 1


def _reads_alike(selector: Selector, flow: Flow) -> bool:
    """Whether it selects the same for a member's output as for a later one in step with it."""
    if flow.carries < Carries.KEY and _keyed([selector]):
        return False
    return not any(isinstance(p, Between) and p.output_time is None for p in selector.primitives())


def _is_carried(selector: Selector) -> bool:
    """Whether it reads only order, keys and time fields, which a one-to-one member carries over."""
    return not any(
        isinstance(p, Where) or (isinstance(p, Between) and p.time is None)
        for p in selector.primitives()
    )


def _spread(selector: Selector) -> tuple[list[_Conditions], bool]:
    """A union of intersections that holds the selector, and whether it holds nothing more."""
    if isinstance(selector, Between):
        return [[replace(selector, lateness=None)]], True
    if not isinstance(selector, Chain | AllOf | AnyOf):
        return [[selector]], True
    result, lossless = _spread(selector.parts[0])
    for part in selector.parts[1:]:
        if isinstance(selector, Chain) and isinstance(part, Last):
            lossless &= len(result) == 1 and _only_counts(result[0])
            result = [[*before, _count_after(before, part)] for before in result]
            continue
        more, more_lossless = _spread(part)
        lossless &= more_lossless
        if isinstance(selector, AnyOf):
            result = result + more
        else:
            result = [left + right for left, right in product(result, more)]
        if len(result) > _MAX_ALTERNATIVES:
            result, lossless = [[EVERYTHING]], False
    if any(len(conditions) > _MAX_CONDITIONS for conditions in result):
        return [[*c[:_MAX_CONDITIONS], EVERYTHING] for c in result], False
    return result, lossless


def _only_counts(conditions: _Conditions) -> bool:
    return all(isinstance(condition, Last) for condition in conditions)


def _count_after(before: _Conditions, count: Last) -> Selector:
    if _only_counts(before):
        return Last(count.count, count.per_key or _keyed(before))
    return _SAME_KEY if count.per_key else EVERYTHING


def _keyed(conditions: _Conditions) -> bool:
    return any(p.per_key for condition in conditions for p in condition.primitives())


def _pair(down: _Conditions, up: _Conditions, flow: Flow, in_step: bool) -> Bound:
    by_trigger = flow.carries >= Carries.TIME and any(map(_is_trigger, up))
    keyed = flow.carries >= Carries.KEY and _keyed(down) and (by_trigger or _keyed(up))
    filters = [replace(u, per_key=False) for u in up if isinstance(u, Where)]
    extents = [u for u in up if not isinstance(u, Where)]
    joined = [_join(d, u, flow, in_step, keyed) for d, u in product(down, extents)]
    conditions = [bound.selector for bound in joined if bound is not None]
    loose: tuple[str, ...]
    if any(isinstance(d, Where) and d not in (EVERYTHING, _SAME_KEY) for d in down):
        loose = ("a predicate tests values that were not kept",)
    elif len(joined) == 1 and joined[0] is not None and _keyed(up) == _keyed(extents):
        loose = joined[0].loose
    else:
        loose = ("the rules have no exact form together",)
    if keyed and not _keyed(conditions):
        conditions.append(_SAME_KEY)
    kept = [c for c in dict.fromkeys([*conditions, *filters]) if c != EVERYTHING]
    return Bound(AllOf.of(*kept[:_MAX_CONDITIONS] or [EVERYTHING]), loose)


def _join(down: Selector, up: Selector, flow: Flow, in_step: bool, keyed: bool) -> Bound | None:
    """What two primitives say together, if anything."""
    if isinstance(down, Last) and isinstance(up, Last):
        if flow.carries == Carries.ONE_TO_ONE and (down.per_key == up.per_key or up.count == 1):
            return Bound(Last(down.count + up.count - 1, down.per_key))
        return None
    if not isinstance(down, Between | Last) or not isinstance(up, Between | Last):
        return None
    if isinstance(down, Last):
        assert isinstance(up, Between)
        spaced = in_step and flow.carries == Carries.ONE_TO_ONE
        down = _as_interval(down, up.output_time, flow) if spaced else EVERYTHING
    elif isinstance(up, Last):
        up = _as_interval(up, down.time, flow)
    if not isinstance(down, Between) or not isinstance(up, Between) or down.time != up.output_time:
        return None
    total = Between(
        down.start + up.start,
        down.end + up.end,
        up.time,
        down.output_time,
        per_key=keyed,
        hops=down.hops + up.hops + 1,  # one more for rounding in the sums
    )
    if flow.carries == Carries.ONE_TO_ONE and up.time is not None and up.time == up.output_time:
        ends = (down.start, down.end, up.start, up.end)
        same_scope = down.per_key == up.per_key == flow.per_key == keyed
        if in_step and same_scope and all(_on_grid(end, flow.period) for end in ends):
            return Bound(total)
    return Bound(total, ("inner records may not cover the whole interval",))


def _as_interval(count: Last, time: str | None, flow: Flow) -> Selector:
    if time is None or flow.carries < Carries.TIME:
        return EVERYTHING
    if count.count == 1:
        return Between(0, 0, time, time, per_key=count.per_key)
    if flow.period is None or count.per_key != flow.per_key:
        return EVERYTHING
    return Between((count.count - 1) * flow.period, 0, time, time, per_key=count.per_key)


def _on_grid(seconds: float, period: float | None) -> bool:
    if period is None or seconds < 0:
        return False
    return isclose(seconds, round(seconds / period) * period, rel_tol=1e-12)
