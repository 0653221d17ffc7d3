"""The chain file: TOML to a `Chain` and back. Each refusal names the PE and the key."""

import json
import math
import re
import tomllib
from collections.abc import Mapping, Sequence
from typing import Any

from provenance_plugin.errors import ProvenanceError, choices, quoted
from provenance_plugin.formats.address import TOPIC_NAME
from provenance_plugin.formats.text import pasting_hint
from provenance_plugin.inference.model.chain import UNIT_MS, Delay, Stage, StageInput, TimedChain
from provenance_plugin.inference.model.operators import BUILT_IN, FUNCTION_NAME

CHAIN_VERSION = 1
MOST_PES = 64
MOST_DELAYS = 10_000
MOST_TICKS = 10**12

_CHAIN_KEYS = "version source output tick_ms pe time time_unit value tolerance disorder_ms"
_PE_KEYS = "name inputs window window_unit every every_unit phase delay operator topic"
_INPUT_KEYS = "from window window_unit"
_UNITS = ("ticks", "records")
_PE_NAME = re.compile(r"[^\x00-\x1f\x7f-\x9f]{1,249}")


class _Section:
    """One TOML table, and the words that say where it is."""

    def __init__(self, data: Any, where: str, keys: str) -> None:
        self.where = where
        if not isinstance(data, dict):
            raise ProvenanceError(f"{where} is {quoted(data)}. Write it as a table of keys.")
        self.data: dict[str, Any] = data
        for key in data:
            if key not in keys.split():
                raise ProvenanceError(
                    f"{where} has the unknown key {quoted(key)}. {choices(key, keys.split())}"
                )

    def required(self, key: str) -> Any:
        if key not in self.data:
            raise ProvenanceError(f"{self.where} lacks the key {key!r}. Add it.")
        return self.data[key]

    def wrong(self, key: str, remedy: str) -> ProvenanceError:
        return ProvenanceError(f"{self.where}: {key!r} is {quoted(self.data[key])}. {remedy}")

    def whole(self, key: str, least: int) -> int:
        number = self.required(key)
        if not _is_number(number) or not least <= number <= MOST_TICKS or number % 1:
            raise self.wrong(key, f"Write a whole number from {least} to 10^12, without quotes.")
        return int(number)

    def option(self, key: str, known: Sequence[str]) -> str | None:
        if key in self.data and self.data[key] not in known:
            raise self.wrong(key, choices(str(self.data[key]), known))
        return self.data.get(key)

    def topic(self, key: str, name: Any) -> str:
        if not isinstance(name, str) or not TOPIC_NAME.fullmatch(name):
            raise self.wrong(key, "A topic's name has only letters, digits, '.', '_' and '-'.")
        return name

    def fields(self, key: str, topics: Sequence[str]) -> dict[str, str]:
        given = self.data.get(key, {})
        fields = given if isinstance(given, dict) else dict.fromkeys(topics, given)
        for topic, name in fields.items():
            if topic not in topics:
                raise self.wrong(
                    key, f"{quoted(topic)} is not in the chain. {choices(topic, topics)}"
                )
            if not isinstance(name, str) or not name:
                raise self.wrong(key, "Give a field's name, or a table of them by topic.")
        return fields


def parse_chain(text: str, name: str, *, draft: bool = False) -> TimedChain:
    """`name` is for messages. A draft, which calibration completes, may leave out delays."""
    try:
        data = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        spot = re.search(r"at line (\d+)", str(error))
        hint = pasting_hint(text.split("\n")[int(spot[1]) - 1]) if spot else ""
        raise ProvenanceError(f"{name} is not valid TOML: {str(error)[:200]}.{hint}") from error
    if data.get("version", CHAIN_VERSION) != CHAIN_VERSION:
        raise ProvenanceError(
            f"{name} has 'version' {quoted(data['version'])}, and this release reads "
            f"{CHAIN_VERSION}. Upgrade faust-provenance, or write that number without quotes."
        )
    top = _Section(data, name, _CHAIN_KEYS)
    given = top.required("source")
    sources = tuple(top.topic("source", s) for s in (given if isinstance(given, list) else [given]))
    output = top.topic("output", top.required("output"))
    if not sources or len({*sources, output}) <= len(sources):
        raise top.wrong("source", "Name each source once, and a different topic as 'output'.")
    tick_ms = top.whole("tick_ms", 1)
    stages = _stages(top, sources, draft)
    topics = [*sources, *(stage.topic for stage in stages if stage.topic), output]
    tolerance = data.get("tolerance", 0)
    if not _is_number(tolerance) or not 0 <= tolerance < 1e300:
        raise top.wrong("tolerance", "Write a number of at least 0.")
    return TimedChain(
        sources,
        output,
        tick_ms,
        stages,
        time_fields=top.fields("time", topics),
        value_fields=top.fields("value", topics),
        time_unit=top.option("time_unit", list(UNIT_MS)),
        tolerance=float(tolerance),
        disorder_ms=top.whole("disorder_ms", 0) if "disorder_ms" in data else None,
    )


def _stages(top: _Section, sources: tuple[str, ...], draft: bool) -> tuple[Stage, ...]:
    tables = top.required("pe")
    if not isinstance(tables, list) or not 0 < len(tables) <= MOST_PES:
        raise top.wrong("pe", f"Write from 1 to {MOST_PES} [[pe]] sections, from source to output.")
    stages: list[Stage] = []
    for number, table in enumerate(tables, 1):
        label = quoted(table["name"]) if isinstance(table, dict) and "name" in table else number
        pe = _Section(table, f"{top.where}, PE {label}", _PE_KEYS)
        stages.append(_stage(pe, sources, [stage.name for stage in stages], draft))
    read = {source.view for stage in stages for source in stage.inputs}
    for view in (*sources, *(stage.name for stage in stages[:-1])):
        if view not in read:
            raise ProvenanceError(
                f"{top.where}: no PE reads {quoted(view)}. Name it in a later PE's 'inputs'."
            )
    lacking = [stage.name for stage in stages if not stage.operator]
    if 0 < len(lacking) < len(stages) and not draft:
        raise ProvenanceError(
            f"{top.where}, PE {quoted(lacking[0])} lacks the key 'operator'. Replay needs one on "
            "every PE: add it, or remove the others."
        )
    return tuple(stages)


def _stage(pe: _Section, sources: tuple[str, ...], earlier: list[str], draft: bool) -> Stage:
    name = pe.required("name")
    if not isinstance(name, str) or not _PE_NAME.fullmatch(name) or name in (*sources, *earlier):
        raise pe.wrong("name", "Give it a short name that no source or other PE has.")
    entries = pe.data.get("inputs", earlier[-1:] or list(sources))
    if not isinstance(entries, list) or not 0 < len(entries) <= MOST_PES:
        raise pe.wrong("inputs", f'List from 1 to {MOST_PES} sources or PEs, as in ["a", "b"].')
    inputs = tuple(_input(pe, entry, [*sources, *earlier]) for entry in entries)
    every = pe.whole("every", 1)
    counted = pe.option("every_unit", _UNITS) == "records"
    phase = pe.whole("phase", -MOST_TICKS) % every if "phase" in pe.data else None
    if counted and phase is not None and inputs[0].view not in sources:
        raise pe.wrong(
            "phase", "Remove it: an inner view's count is not stored, so it is inferred."
        )
    operator = pe.data.get("operator")
    if operator is not None and not (
        isinstance(operator, str) and (operator in BUILT_IN or FUNCTION_NAME.fullmatch(operator))
    ):
        raise pe.wrong("operator", f"{choices(str(operator), BUILT_IN)} Or write module:function.")
    delay = Delay.of({0: 1}) if draft and "delay" not in pe.data else _delay(pe)
    topic = pe.topic("topic", pe.data["topic"]) if "topic" in pe.data else None
    return Stage(name, inputs, every, delay, phase, counted, operator, topic)


def _input(pe: _Section, entry: Any, views: list[str]) -> StageInput:
    inherited = {key: pe.data[key] for key in ("window", "window_unit") if key in pe.data}
    own = entry if isinstance(entry, dict) else {"from": entry}
    section = _Section(inherited | own, pe.where, _INPUT_KEYS)
    view = section.required("from")
    if view not in views:
        raise pe.wrong(
            "inputs", f"{quoted(view)} is no source or earlier PE. {choices(str(view), views)}"
        )
    return StageInput(
        view, section.whole("window", 1), section.option("window_unit", _UNITS) == "records"
    )


def _delay(pe: _Section) -> Delay:
    table = pe.required("delay")
    form = "Map whole ticks to probabilities, as in { 1 = 0.665, 2 = 0.335 }."
    if not isinstance(table, dict) or not table:
        raise pe.wrong("delay", form)
    if len(table) > MOST_DELAYS:
        raise pe.wrong("delay", f"It has over {MOST_DELAYS:,} entries. Use a larger 'tick_ms'.")
    for ticks, probability in table.items():
        if not (
            re.fullmatch("0|[1-9][0-9]{0,8}", ticks)
            and _is_number(probability)
            and 0 <= probability <= 1
        ):
            raise pe.wrong("delay", form)
    if abs((total := math.fsum(table.values())) - 1) > 1e-6:
        raise pe.wrong("delay", f"Its probabilities sum to {total:.7g}. Make them sum to 1.")
    return Delay.of({int(ticks): probability for ticks, probability in table.items()})


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def format_chain(chain: TimedChain) -> str:
    """The text of a file that `parse_chain` reads as this chain."""
    top = {
        "version": CHAIN_VERSION,
        "source": list(chain.sources) if len(chain.sources) > 1 else chain.sources[0],
        "output": chain.output,
        "tick_ms": chain.tick_ms,
        "time": chain.time_fields or None,
        "time_unit": chain.time_unit,
        "value": chain.value_fields or None,
        "tolerance": chain.tolerance or None,
        "disorder_ms": chain.disorder_ms,
    }
    sections, previous = [_lines(top)], list(chain.sources)
    for stage in chain.stages:
        sections.append("[[pe]]\n" + _lines(_stage_keys(stage, previous)))
        previous = [stage.name]
    return "\n".join(sections)


def _stage_keys(stage: Stage, previous: list[str]) -> dict[str, Any]:
    views = [source.view for source in stage.inputs]
    windows = [
        {"window": source.window, **({"window_unit": "records"} if source.counted else {})}
        for source in stage.inputs
    ]
    reads: dict[str, Any]
    if all(window == windows[0] for window in windows):
        reads = {"inputs": None if views == previous else views, **windows[0]}
    else:
        reads = {"inputs": [{"from": v, **w} for v, w in zip(views, windows, strict=True)]}
    probabilities = (float(f"{probability:.8g}") for probability in stage.delay.probabilities)
    return {
        "name": stage.name,
        **reads,
        "every": stage.every,
        "every_unit": "records" if stage.counted else None,
        "phase": stage.phase,
        "delay": dict(zip(map(str, stage.delay.ticks), probabilities, strict=True)),
        "operator": stage.operator,
        "topic": stage.topic,
    }


def _lines(keys: Mapping[str, Any]) -> str:
    return "".join(f"{key} = {_toml(value)}\n" for key, value in keys.items() if value is not None)


def _toml(value: Any) -> str:
    if isinstance(value, Mapping):
        keys = (key if re.fullmatch(r"[\w-]+", key, re.ASCII) else _toml(key) for key in value)
        pairs = zip(keys, value.values(), strict=True)
        return "{ " + ", ".join(f"{key} = {_toml(item)}" for key, item in pairs) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False)
