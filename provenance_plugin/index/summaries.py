"""What a stretch of the journal says of runs and logs, without its rows.

A digest is small, so a replica takes in a part of the archive far faster than it was made.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from provenance_plugin.formats.journal import Header, header_from_json, header_to_json
from provenance_plugin.index.coverage import Ranges
from provenance_plugin.index.runs import OpenPorts


class Inputs(NamedTuple):
    """The offsets that some batches took from one port, and the seq of the last."""

    port: int
    first: int
    last: int
    highest: int
    seq: int


class Acks(NamedTuple):
    log: int
    leader_epoch: int
    first: int
    end: int


@dataclass
class Summary:
    """One batch of a run, or several in a row that have nothing to tell but their operations."""

    header: Header  # the last one's, with the first one's `number` and `first`
    count: int  # of operations
    partition: int
    position: int
    appended_ms: int
    clock_lead_ms: int
    open_ports: OpenPorts
    batches: int = 1
    shards: list[int] = field(default_factory=list)
    inputs: list[Inputs] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        header = header_to_json(self.header) | {"version": self.header.version}
        return vars(self) | {"header": header}

    @classmethod
    def from_json(cls, data: dict[str, Any], names: dict[int, int]) -> "Summary":
        """`names` gives this index's number for each of those in the data."""
        return replace(
            cls(**data),
            header=header_from_json(data["header"]),
            open_ports={int(step): port for step, port in data["open_ports"].items()},
            shards=[names[shard] for shard in data["shards"]],
            inputs=[Inputs(names[port], *rest) for port, *rest in data["inputs"]],
        )


@dataclass
class Digest:
    ends: dict[int, int] = field(default_factory=dict)  # the next offset, by journal partition
    begun_ms: dict[int, int] = field(default_factory=dict)  # its first append time in each
    ended_ms: int = 0
    summaries: list[Summary] = field(default_factory=list)
    sends: dict[int, Ranges] = field(default_factory=dict)  # by log
    acks: list[Acks] = field(default_factory=list)
    steps: int = 0
    skipped: int = 0
    duplicates: int = 0
    unreadable: dict[str, list[int]] = field(default_factory=dict)  # as `Progress` has them

    def to_json(self) -> dict[str, Any]:
        steps = {log: np.diff(sent.ravel(), prepend=0).tolist() for log, sent in self.sends.items()}
        return vars(self) | {"summaries": [s.to_json() for s in self.summaries], "sends": steps}

    @classmethod
    def from_json(cls, data: dict[str, Any], names: dict[int, int], partition: int) -> "Digest":
        """Of one journal partition, for which this index has the number `partition`."""
        summaries = [Summary.from_json(each, names) for each in data["summaries"]]
        return replace(
            cls(**data),
            ends={partition: max(data["ends"].values())},
            begun_ms={partition: min(data["begun_ms"].values())},
            summaries=[replace(each, partition=partition) for each in summaries],
            sends={
                names[int(log)]: np.cumsum(s).reshape(-1, 2) for log, s in data["sends"].items()
            },
            acks=[Acks(names[log], *rest) for log, *rest in data["acks"]],
            unreadable={name: [partition, at] for name, (_, at) in data["unreadable"].items()},
        )


def is_plain(header: Header) -> bool:
    """Whether a batch can share a summary. In format 1 each one's times rest on the one before."""
    evidence = header.evidence
    news = (
        header.topology,
        header.closed,
        evidence.lapsed_ms,
        evidence.watermarks,
        evidence.has_room,
    )
    return (
        header.version > 1
        and not any(news)
        and all(event["kind"] == "raised" for event in header.events)
    )


def continues(header: Header, earlier: Header) -> bool:
    is_alike = (header.generation, header.shed) == (earlier.generation, earlier.shed)
    known = earlier.topic_ids
    return is_alike and all(known.get(name, i) == i for name, i in header.topic_ids.items())


def merged(headers: list[Header]) -> Header:
    """What a summary keeps of some batches' headers."""
    first, last = headers[0], headers[-1]
    every = [header.evidence for header in headers]
    fetched: dict[tuple[str, int, int], Any] = {}
    for row in (row for each in every for row in each.fetched):
        fetched[row[:3]] = max(row, fetched.pop(row[:3], row))  # the latest epoch comes last
    applied = sorted(row for each in every for row in each.applied)
    evidence = replace(
        last.evidence,
        leader_epochs={},
        stores=list({row[:2]: row for each in every for row in each.stores}.values()),
        committed=list({row[:2]: row for each in every for row in each.committed}.values()),
        fetched=list(fetched.values()),
        applied=list({row[:3]: row for row in applied}.values()),
    )
    return replace(
        last,
        number=first.number,
        first=first.first,
        ports={},
        shards={},
        endpoints={},
        events=[event for event in last.events if event["kind"] != "raised"],
        topic_ids={name: i for header in headers for name, i in header.topic_ids.items()},
        evidence=evidence,
    )
