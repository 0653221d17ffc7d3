"""Answers an `infer` query: reads just what the output needs, infers, and says what was missing."""

from collections.abc import Mapping
from typing import Any

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats.address import Address
from provenance_plugin.formats.answer import Answer, error_answer
from provenance_plugin.inference.model.answer import inferred_answer, replay_report
from provenance_plugin.inference.model.chain import TimedChain
from provenance_plugin.inference.model.drift import drift
from provenance_plugin.inference.model.engine import Engine
from provenance_plugin.inference.model.operators import Operator
from provenance_plugin.inference.model.replay import NEIGHBOURS, NoSurvivorError, neighbours_of
from provenance_plugin.inference.model.result import ImpossibleOutputError
from provenance_plugin.inference.model.views import Output, ReadEarlierError
from provenance_plugin.inference.stores.store import (
    NoSuchRecordError,
    TopicExcerpt,
    ViewStore,
    empty_file_message,
)

# How many of the last PE's periods are read on each side of an output, to notice drift.
_PERIODS_AROUND = 50


def infer_record(
    chain: TimedChain, operators: Mapping[str, Operator], store: ViewStore, address: Address
) -> Answer:
    if address.topic != chain.output or address.element is not None:
        raise ProvenanceError(
            f"{address} is not a record of the chain's output, {chain.output}. Give an address "
            f"such as {chain.output}:0:41."
        )
    try:
        output = store.output(address, values=bool(operators))
    except NoSuchRecordError as error:
        return {
            **error_answer("", str(error), "not_found"),
            "kind": "infer",
            "record": str(address),
        }
    since, before = chain.boundary(output.tick)
    reach = (before - since) * NEIGHBOURS if chain.last.counted else 0
    reach = reach or _PERIODS_AROUND * chain.last.every
    around = store.read(
        chain.output, output.tick - reach, output.tick + reach, values=bool(operators)
    )
    # An output that cannot be read would pass for a firing that emitted nothing.
    near = (
        _near(chain, output, around.view.outputs()) if operators and not around.unreadable else []
    )
    answer = _answer(chain, operators, store, output, near)
    if warning := drift(chain.last, around.view.ticks.tolist()):
        answer["warnings"].append(warning)
    return {**answer, "kind": "infer", "record": str(address)}


def _near(chain: TimedChain, output: Output, others: list[Output]) -> list[Output]:
    """Neighbours close enough to share firings with the output."""
    last, (since, before) = chain.last, chain.boundary(output.tick)
    reach = NEIGHBOURS * (before - since + (0 if last.counted else last.every)) + last.delay.longest
    return neighbours_of(output, [each for each in others if abs(each.tick - output.tick) <= reach])


def _answer(
    chain: TimedChain,
    operators: Mapping[str, Operator],
    store: ViewStore,
    output: Output,
    near: list[Output],
) -> Answer:
    ticks = [output.tick, *(other.tick for other in near)]
    since, before = chain.boundary(min(ticks))[0], chain.boundary(max(ticks))[1]
    excerpts = {t: store.read(t, since, before, values=bool(operators)) for t in chain.sources}
    starts = dict.fromkeys(chain.sources, since)
    while True:
        needed = starts if chain.counts else dict.fromkeys(starts, chain.boundary(output.tick)[0])
        gaps = [gap for topic, each in excerpts.items() for gap in _gaps(each, needed[topic])]
        views = {topic: excerpt.view for topic, excerpt in excerpts.items()}
        empty = [empty_file_message(e.empty_file) for e in excerpts.values() if e.empty_file]
        # Values cannot be made again from records that are gone.
        replayed = None if any(gap["kind"] == "expired" for gap in gaps) else operators
        try:
            inference = Engine(chain, views, replayed).infer(output, near)
        except ReadEarlierError as short:
            starts[short.topic] -= 3 * (before - starts[short.topic])
            excerpts[short.topic] = store.read(
                short.topic, starts[short.topic], before, values=bool(operators)
            )
            continue
        except ImpossibleOutputError as error:
            answer = error_answer("", str(error))
            if isinstance(error, NoSurvivorError):
                answer["replay"] = replay_report([], 0)
            if replayed is None and (chain.last.counted or chain.last.triggers_of(output.tick)):
                answer = error_answer("", "The output's sources are no longer kept.", "not_found")
            if empty:
                answer = error_answer("", empty.pop(0))
        else:
            answer = inferred_answer(chain, views, output, inference)
            if gaps:
                answer |= {"status": "partial", "exact": False}
        answer["warnings"] += dict.fromkeys(w for each in excerpts.values() for w in each.warnings)
        answer["warnings"] += empty
        answer["warnings"] += _cut_files(excerpts, *chain.boundary(output.tick))
        return {**answer, "gaps": gaps}


def _cut_files(excerpts: Mapping[str, TopicExcerpt], since: int, before: int) -> list[str]:
    return [
        f"The file of {topic} begins or ends among the ticks that can matter, {since} to "
        f"{before - 1}. If it was cut there, sources are missing."
        for topic, each in excerpts.items()
        if each.covers and not (since in each.covers and before - 1 in each.covers)
    ]


def _gaps(excerpt: TopicExcerpt, since: int) -> list[dict[str, Any]]:
    topic, gaps = excerpt.view.topic, []
    if excerpt.lost_until is not None and excerpt.lost_until >= since:
        message = (
            f"The earlier records of {topic} are gone, and some of them may have been sources."
        )
        gaps.append({"kind": "expired", "topic": topic, "message": message})
    if problems := excerpt.unreadable:
        message = f"{len(problems):,} nearby records of {topic} could not be used. {problems[0]}"
        gaps.append({"kind": "unreadable", "topic": topic, "message": message})
    return gaps
