"""Ground truth that owes nothing to the plugin.

Each source record carries one bit. The apps under test OR together the masks of whatever they
use, in values and in table cells, so an output's mask names its true causes.
"""

import json
from concurrent.futures import ThreadPoolExecutor

from provenance_plugin.formats.address import Address
from provenance_plugin.formats.answer import entry_ranges
from tests.support.cluster import Message


def addresses(answer, field=None):
    return {
        Address(entry["topic"], entry["partition"], offset)
        for entry in answer[field or ("derived" if "derived" in answer else "sources")]
        for first, last in entry_ranges(entry)
        for offset in range(first, last + 1)
    }


def gap_kinds(answer):
    return {gap["kind"] for gap in answer["gaps"]}


def mask_of(record):
    return json.loads(record.value)["mask"]


def stop_all(workers):
    with ThreadPoolExecutor() as threads:
        assert set(threads.map(lambda worker: worker.stop(), workers)) == {0}


class Sources:
    def __init__(self, rig):
        self._rig = rig
        self.sent = []

    def send(self, topic, count, keys="abcde", **message):
        """`message` gives a function of the record's number for any further field of a Message."""
        numbers = range(len(self.sent), len(self.sent) + count)
        messages = [
            Message(
                {"mask": 1 << n, "n": n, "k": keys[n % len(keys)], "g": f"g{n % 3}"},
                key=keys[n % len(keys)].encode(),
                **{field: make(n) for field, make in message.items()},
            )
            for n in numbers
        ]
        self.sent += self._rig.kafka.produce(topic, messages)
        return self.sent[-count:]

    @property
    def all_bits(self):
        return (1 << len(self.sent)) - 1

    def causes(self, output):
        mask = mask_of(output)
        return {address for n, address in enumerate(self.sent) if mask >> n & 1}

    def effects(self, source, outputs):
        bit = 1 << self.sent.index(source)
        return {output.address for output in outputs if mask_of(output) & bit}


def covered(outputs):
    mask = 0
    for output in outputs:
        mask |= mask_of(output)
    return mask
