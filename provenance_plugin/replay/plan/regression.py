"""A regression test's data: what `why --test` puts in a file, and how that is run.

It is Python's plain data. In a key, a value or a reply, bytes stand for themselves.

    records  each has `address`, `timestamp`, `key` and `value`, and may have `headers` and `calls`
    setup    `version`, `app`, `topic`, `agents`, `tables` and `readers`. Where they are needed,
             `ignore`, `partitions`, `schemas`, `errors` and `steps`

With no `steps`, each record goes through all of the agents before the next one comes.
"""

import ast
import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import closing, suppress
from typing import Any

from provenance_plugin.errors import FormatError, ProvenanceError, quoted
from provenance_plugin.formats import objects
from provenance_plugin.formats.address import Address, is_channel
from provenance_plugin.formats.call_values import RETURNED
from provenance_plugin.formats.stamp import HEADER
from provenance_plugin.index.runs import Run
from provenance_plugin.replay.plan import fields
from provenance_plugin.replay.plan.context import ReplayContext
from provenance_plugin.replay.plan.schedule import (
    Partitioner,
    Player,
    Reader,
    RealSend,
    RecordName,
    Scheduled,
    Wiring,
)
from provenance_plugin.replay.protocol import (
    ANY_REQUEST,
    InputRecord,
    RecordedCall,
    Recording,
    ReplayProcess,
    Sent,
    StepToRun,
)
from provenance_plugin.trace.context import TraceContext

TEST_VERSION = 1
MAX_TEST_BYTES = 300_000

Data = dict[str, Any]


def play(
    process: ReplayProcess, records: Sequence[Data], setup: Data, partitioner: Partitioner
) -> tuple[list[Sent], list[str]]:
    """What the app sends to the setup's topic, and what went wrong on the way."""
    if setup["version"] != TEST_VERSION:
        raise FormatError(
            f"The test has format {quoted(setup['version'])}, and this release reads "
            f"{TEST_VERSION}. Upgrade faust-provenance."
        )
    readers = tuple(Reader(*reader) for reader in setup["readers"])
    player = Player(
        process, Wiring((*setup["agents"],), (*setup["tables"].items(),), readers), partitioner
    )
    if "steps" in setup:
        given = {record["address"]: _input(record) for record in records}
        player.play(_scheduled(step, given) for step in setup["steps"])
    else:
        none = dict.fromkeys(setup["agents"], _NO_CALLS)
        player.feed((_input(each), none | _recordings(each.get("calls", ()))) for each in records)
    outcomes = [ran.outcome for ran in player.ran]
    sends = [sent for outcome in outcomes for sent in outcome.sends if sent.topic == setup["topic"]]
    return sends, [outcome.problem.message for outcome in outcomes if outcome.problem]


def shown(sent: Sent, ignored: Collection[str]) -> Data:
    value = _readable(sent.value)
    key = {} if fields.KEY in ignored else {"key": _readable(sent.key)}
    return key | {"value": value if isinstance(value, bytes) else fields.without(value, ignored)}


class Writer:
    """Gives the plainest form that still makes the record, which it finds by running each."""

    def __init__(
        self, context: ReplayContext, trace: TraceContext, run: Run, ignored: Collection[str]
    ) -> None:
        self._context, self._trace, self._app, self._ignored = context, trace, run.app, ignored

    def test(self, record: InputRecord, wiring: Wiring, schedule: Sequence[Scheduled]) -> Data:
        self._check_disclosure(record, schedule)
        has_firings = not all(scheduled.step.inputs for scheduled in schedule)
        for has_steps, is_exact in ((False, False), (True, False), (True, True))[has_firings:]:
            records = _records(schedule, is_exact=is_exact, with_calls=not has_steps)
            setup = self._setup(record.topic, wiring)
            setup |= {"steps": list(map(_step, schedule))} if has_steps else {}
            with closing(self._context.sandbox.open(self._app)) as process:
                sends, errors = play(process, records, setup, self._context.partitioner)
            for from_end, sent in enumerate(reversed(sends), 1):
                differing = self._context.fields.differing(
                    record, sent._replace(headers=record.headers)
                )
                if differing <= set(self._ignored):
                    setup |= {"errors": len(errors)} if errors else {}
                    expected = {"expected": shown(sent, self._ignored), "from_end": from_end}
                    return _packed({"records": records, "setup": setup, **expected})
        raise ProvenanceError("Written down as a test, these records no longer make it.")

    def _check_disclosure(self, record: InputRecord, schedule: Sequence[Scheduled]) -> None:
        steps = [scheduled.step for scheduled in schedule]
        topics = {given.topic for step in steps for given in step.inputs} | {record.topic}
        hidden = [topic for topic in topics if not (is_channel(topic) or self._trace.shows(topic))]
        hidden += [
            f"{step.pe}'s calls"
            for step in steps
            if step.recording.calls and not step.recording.shows_targets
        ]
        if hidden:
            raise ProvenanceError(
                f"A test holds values, and the service withholds those of {min(hidden)}. "
                "Its operator can allow them with --values."
            )

    def _setup(self, topic: str, wiring: Wiring) -> Data:
        sandbox, read = self._context.sandbox, {reader.topic for reader in wiring.readers}
        counts = defaultdict[str, int](int)
        for name, _ in self._context.records.partitions(
            sorted(t for t in read if not is_channel(t))
        ):
            counts[name] += 1
        optional = {
            "ignore": sorted(self._ignored),
            "partitions": {name: count for name, count in counts.items() if count > 1},
            "schemas": [[*asked, reply] for asked, reply in sandbox.schemas.items()],
        }
        return {
            "version": TEST_VERSION,
            "app": sandbox.app_name,
            "topic": topic,
            "agents": list(wiring.pes),
            "tables": dict(wiring.stores),
            "readers": list(map(list, wiring.readers)),
            **{name: value for name, value in optional.items() if value},
        }


def _packed(test: Data) -> Data:
    if len(data := objects.encode(test)) > MAX_TEST_BYTES:
        raise ProvenanceError(
            f"The test would hold {len(data):,} bytes, and the limit is {MAX_TEST_BYTES:,}."
        )
    return {"data": json.loads(data)}


def _records(schedule: Sequence[Scheduled], *, is_exact: bool, with_calls: bool) -> list[Data]:
    """A step's calls go with the last record that it came of."""
    records: dict[RecordName, Data] = {}
    origins: dict[RecordName, Data] = {}
    for step, awaited, sends, _ in schedule:
        for given in step.inputs:
            if given[:3] not in awaited and given[:3] not in records:
                records[given[:3]] = origins[given[:3]] = _record(given, is_exact=is_exact)
        for origin in [origins[given[:3]] for given in step.inputs if given[:3] in origins][-1:]:
            origins |= {send.record: origin for send in sends if send.record}
            if with_calls and (calls := _calls(step)):
                origin["calls"] = origin.get("calls", []) + calls
    return list(records.values())


def _record(given: InputRecord, *, is_exact: bool) -> Data:
    content = (given.key, given.value) if is_exact else map(_readable, (given.key, given.value))
    headers = [list(header) for header in given.headers if is_exact and header[0] != HEADER]
    return {
        "address": _address(given[:3]),
        "timestamp": given.timestamp_ms,
        **dict(zip(("key", "value"), content, strict=True)),
        **({"headers": headers} if headers else {}),
    }


def _input(record: Data) -> InputRecord:
    key, value = (
        held if held is None or isinstance(held, bytes) else json.dumps(held).encode()
        for held in (record.get("key"), record["value"])
    )
    headers = tuple(map(tuple, record.get("headers", ())))
    return InputRecord(*_name(record["address"]), record["timestamp"], key, value, headers)


def _step(scheduled: Scheduled) -> Data:
    step, awaited, sends, is_batch = scheduled
    takes = (
        [_address(given[:3]), given.timestamp_ms] if given[:3] in awaited else _address(given[:3])
        for given in step.inputs
    )
    described = {
        "agent": step.pe,
        "role": step.role,
        "time": step.time_ms,
        "batch": is_batch,
        "takes": list(takes),
        "sends": [[topic, name and _address(name), checksum] for topic, name, checksum in sends],
        "window": step.window,
        "cell": step.cell,
        "calls_back": step.calls_back,
        "reference": step.recording.reference,
        "calls": _calls(step),
    }
    return {name: value for name, value in described.items() if value}


def _scheduled(step: Data, given: dict[str, InputRecord]) -> Scheduled:
    """A record that has been taken out of the test is one that never comes."""
    inputs, awaited = [], set()
    for taken in step.get("takes", ()):
        address, time_ms = (taken, 0) if isinstance(taken, str) else taken
        inputs.append(given.get(address) or InputRecord(*_name(address), time_ms, None, None))
        awaited |= set() if address in given else {_name(address)}
    recording = _recordings(step.get("calls", ())).get(step["agent"], _NO_CALLS)
    order = StepToRun(
        *(step["agent"], step.get("role", ""), tuple(inputs), step.get("time", 0)),
        *(step.get("window", b""), step.get("cell", b""), step.get("calls_back", False)),
        recording._replace(reference=step.get("reference", "")),
    )
    sends = (
        RealSend(topic, name and _name(name), crc) for topic, name, crc in step.get("sends", ())
    )
    return Scheduled(order, frozenset(awaited), tuple(sends), step.get("batch", False))


_NO_CALLS = Recording(shows_targets=True, lack="the test lists none")


def _calls(step: StepToRun) -> list[Data]:
    """With neither digests nor their key, which would let a reader test a guess at a request."""
    calls = []
    for call in map(RecordedCall._make, step.recording.calls):
        ending: Data = {"ending": call.ending}
        if call.ending == RETURNED:
            parts = objects.decode(call.parts, objects.no_class)
            ending = {"reply": parts} if _is_literal(parts) else {"encoded": call.parts.decode()}
        written = {"writes": list(call.writes)} if call.writes else {}
        calls.append(
            {"agent": step.pe, "system": call.system, "target": call.target} | written | ending
        )
    return calls


def _recordings(calls: Iterable[Data]) -> dict[str, Recording]:
    by_pe = defaultdict(list)
    for call in calls:
        parts = (
            call["encoded"].encode() if "encoded" in call else objects.encode(call.get("reply", []))
        )
        request = ANY_REQUEST, call["system"], tuple(call.get("writes", ()))
        by_pe[call["agent"]].append(
            (*request, call.get("ending", RETURNED), parts, call["target"], 0)
        )
    return {pe: _NO_CALLS._replace(calls=tuple(own)) for pe, own in by_pe.items()}


def _readable(data: bytes | None) -> Any:
    with suppress(ValueError, RecursionError):
        if data and (value := json.loads(data.decode())) is not None and _is_literal(value):
            return value
    return data


def _is_literal(value: Any) -> bool:
    try:
        return bool(ast.literal_eval(repr(value)) == value)
    except (ValueError, SyntaxError, RecursionError, MemoryError):
        return False


def _address(name: RecordName) -> str:
    return str(Address(*name))


def _name(address: str) -> RecordName:
    topic, partition, offset = address.rsplit(":", 2)
    return topic, int(partition), int(offset)
