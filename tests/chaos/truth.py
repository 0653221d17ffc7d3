"""What came from what, by the steps that the app's own records list."""

from collections import defaultdict
from typing import NamedTuple

from provenance_plugin.formats.address import Address
from provenance_plugin.formats.answer import entry_ranges

# The table whose value each output shows. The repartition's copies show none.
OUTPUTS = {"by-user": None, "batches": "held", "recents": "recent", "reports": "merged"}
# The topic that the steps of each table read.
TABLES = {"held": "by-user", "recent": "by-user", "merged": "batches"}
READERS = {"readings": "gather", "by-user": "gather", "batches": "merge"}


class Step(NamedTuple):
    pid: int
    time_ms: int
    input: Address
    ids: tuple[int, ...]  # of the readings behind the input


def addresses(entries):
    return {
        Address(entry["topic"], entry["partition"], offset)
        for entry in entries
        for first, last in entry_ranges(entry)
        for offset in range(first, last + 1)
    }


def split_topic(topic):
    """A topic's app, and the rest of its name. For a changelog, that is the table's name."""
    topic = topic.removesuffix("-changelog")
    kind = next(kind for kind in ("readings", *OUTPUTS, *TABLES) if topic.endswith(f"-{kind}"))
    return topic.removesuffix(f"-{kind}"), kind


def steps_in(text, app, table):
    steps = []
    for entry in text.split(",")[:-1]:
        *numbers, ids = entry.split(":")
        pid, time_ms, partition, offset = map(int, numbers)
        read = Address(f"{app}-{TABLES[table]}", partition, offset)
        steps.append(Step(pid, time_ms, read, tuple(map(int, ids.split("+")))))
    return steps


class Truth:
    def __init__(self, readings, derived):
        self.readings = {reading.json["id"]: reading.address for reading in readings}
        assert len(self.readings) == len(readings), "A reading was written twice"
        self.records = {record.address: record for record in (*readings, *derived)}
        self.steps = {}  # of each derived record, oldest first
        self.parents = {}  # the records that those steps read
        self.causes = {}  # the readings
        self.effects = defaultdict(set)
        for record in derived:
            address, (app, kind) = record.address, split_topic(record.topic)
            if table := OUTPUTS[kind]:
                steps = self.steps[address] = steps_in(record.json["steps"], app, table)
                self.parents[address] = {step.input for step in steps}
                self.causes[address] = self.causes_of(steps)
            else:
                self.steps[address] = []
                self.parents[address] = self.causes[address] = {self.readings[record.json["id"]]}
            for cause in self.causes[address]:
                self.effects[cause].add(address)

    def causes_of(self, steps):
        return {self.readings[i] for step in steps for i in step.ids}

    def excused(self, reading, answer):
        """The effects that an `impact` answer lacks and may lack, as the app was still at work."""
        given, effects = addresses(answer["derived"]) | {reading}, self.effects[reading]
        pending = answer["pending"]

        def is_excused(address):
            app, _ = split_topic(address.topic)
            if self.records[address].timestamp_ms >= answer["as_of"]:
                return True
            if any(_is_sending(entry, address) for entry in pending):
                return True
            return any(
                any(_has_yet_to_finish(entry, app, parent) for entry in pending)
                if parent in given
                else is_excused(parent)
                for parent in self.parents[address]
                if parent == reading or parent in effects
            )

        return set(filter(is_excused, effects - given))


def _is_sending(entry, address):
    """Such an entry names no PE. Some step has yet to learn where its output went."""
    return entry["state"] == "sending" and entry["topic"] == address.topic


def _has_yet_to_finish(entry, app, address):
    return (
        entry["app"] == app
        and entry.get("pe", "").rpartition(".")[2] == READERS[split_topic(address.topic)[1]]
        and entry.get("topic", address.topic) == address.topic
        and entry.get("partition", address.partition) == address.partition
    )
