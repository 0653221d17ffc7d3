"""Reads a time range of each topic of a chain to calibrate it, or of its two ends to check it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from provenance_plugin.errors import ProvenanceError, quoted
from provenance_plugin.formats.address import Address
from provenance_plugin.inference.answering import infer_record
from provenance_plugin.inference.model.calibration import Measurement, measure
from provenance_plugin.inference.model.chain import TimedChain
from provenance_plugin.inference.model.drift import drift
from provenance_plugin.inference.model.operators import Operator
from provenance_plugin.inference.stores.store import ViewStore, empty_file_message

_USUAL_PERIODS = 500  # of the slowest timer
_USUAL_MS = 3_600_000  # where every trigger counts
_CHECKED_OUTPUTS = 10


class Period(NamedTuple):
    """In milliseconds since 1970. It ends with the data, and is 500 periods long, unless told."""

    since_ms: int | None = None
    before_ms: int | None = None


def kept_topics(chain: TimedChain) -> dict[str, str]:
    """The topic of each source and PE, from first to last."""
    for stage in chain.stages[:-1]:
        if not stage.topic:
            raise ProvenanceError(
                f"PE {quoted(stage.name)} lacks the key 'topic'. Calibration needs the topic on "
                "which its outputs were kept."
            )
    inner = {stage.name: stage.topic or "" for stage in chain.stages[:-1]}
    return {**{topic: topic for topic in chain.sources}, **inner, chain.last.name: chain.output}


def calibrate(
    chain: TimedChain, operators: Mapping[str, Operator], store: ViewStore, period: Period
) -> tuple[TimedChain, list[Measurement]]:
    topics = kept_topics(chain)
    since, before = _ticks(chain, store, [topics[s.name] for s in chain.stages], period)
    valued = {*operators, *(i.view for name in operators for i in chain.named[name].inputs)}
    views, empty = {}, []
    for name, topic in topics.items():
        excerpt = store.read(topic, since, before, values=name in valued)
        view = views[name] = excerpt.view
        if excerpt.unreadable:
            raise ProvenanceError(excerpt.unreadable[0])
        empty += [excerpt.empty_file] if excerpt.empty_file else []
        # An inner topic may have been switched on at any time, so what precedes it is not known.
        if len(view.ticks) and (name in chain.named or excerpt.lost_until is not None):
            views[name] = replace(view, since=int(view.ticks[0]) + 1)
    if len(empty) == len(chain.sources):  # one of several may well be idle
        raise ProvenanceError(empty_file_message(empty[0]))
    measurements = []
    for stage in chain.stages:
        inputs = {source.view: views[source.view] for source in stage.inputs}
        found = measure(
            stage, inputs, views[stage.name], operators.get(stage.name), chain.tolerance
        )
        if stage.counted and stage.inputs[0].view not in chain.sources:
            found = replace(found, stage=replace(found.stage, phase=None))
        measurements.append(found)
    stages = tuple(found.stage for found in measurements)
    if not chain.replayable:
        stages = tuple(replace(stage, operator=None) for stage in stages)
    return replace(chain, stages=stages), measurements


def check(
    chain: TimedChain, operators: Mapping[str, Operator], store: ViewStore, period: Period
) -> tuple[int, list[str]]:
    """How many outputs were looked at, and the ways in which they do not fit the chain."""
    since, before = _ticks(chain, store, [chain.output], period, _USUAL_PERIODS // 5)
    view = store.read(chain.output, since, before, values=False).view
    if not len(view.ticks):
        raise ProvenanceError(f"{chain.output} has no records in that time range. Check its times.")
    places = list(zip(view.partitions.tolist(), view.offsets.tolist(), strict=True))
    latest = places[-_CHECKED_OUTPUTS:]
    answers = [infer_record(chain, operators, store, Address(chain.output, *at)) for at in latest]
    refused = [answer for answer in answers if answer["status"] == "error"]
    problems = [warning] if (warning := drift(chain.last, view.ticks.tolist())) else []
    if len(refused) > 1:  # one may be a delay that was too rare for calibration to see
        problems.append(
            f"{len(refused)} of the last {len(latest)} outputs do not fit, such as "
            f"{refused[0]['record']}. {refused[0]['error']}"
        )
    return len(places), problems


def _ticks(
    chain: TimedChain,
    store: ViewStore,
    topics: list[str],
    period: Period,
    periods: int = _USUAL_PERIODS,
) -> tuple[int, int]:
    ends = []
    for topic in topics:
        if (latest := store.latest(topic)) is None:
            raise ProvenanceError(f"{topic} has no records. Let the pipeline run for a while.")
        ends.append(latest + 1)
    before = min(ends)
    if period.before_ms is not None:
        before = min(before, period.before_ms // chain.tick_ms)
    lengths = [periods * stage.every for stage in chain.stages if not stage.counted]
    if any(stage.counted for stage in chain.stages):
        lengths.append(max(_USUAL_MS // chain.tick_ms, periods))
    since = before - max(lengths) if period.since_ms is None else period.since_ms // chain.tick_ms
    return since, before
