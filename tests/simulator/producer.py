"""An app's producer. Partitions are in order within themselves, and acknowledgements come late."""

from provenance_plugin.formats import stamp
from tests.simulator.tables import key_of


class Producer:
    def __init__(self, worker):
        self.worker, self.world = worker, worker.world
        self.queues = {}  # by topic and partition, while any of its records is unacknowledged

    def send(self, topic, sent, seq, headers):
        rng, step = self.world.rng, sent.step
        partition = rng.randrange(self.worker.partition_count)
        key = key_of(partition, rng.randrange(self.world.conditions.keys))
        step.unacked += 1

        def acked(offset):
            step.unacked -= 1
            step.batches.add(self.worker.capture.batch)
            self.worker.capture.recorder.ack(seq, topic, partition, offset)

        self._enqueue(topic, partition, (key, b"1", headers, sent, acked))

    def send_change(self, table, partition, key, value, headers):
        def acked(offset):
            self.worker.tables.acked(table, partition, offset)

        topic = self.worker.app.changelogs[table]
        self._enqueue(topic, partition, (key, value and b"1", headers, value, acked))

    def flush(self):
        while self.queues:
            yield 10

    def _enqueue(self, topic, partition, message):
        if (topic, partition) not in self.queues:
            self.queues[topic, partition] = []
            self.worker.spawn(self._deliver(topic, partition))
        self.queues[topic, partition].append(message)

    def _deliver(self, topic, partition):
        worker, world, queue = self.worker, self.world, self.queues[topic, partition]
        while queue:
            yield world.rng.choice(world.conditions.delays_ms)
            batch, queue[:] = list(queue), []
            removed = [None] * len(batch)
            if world.happens("oversize"):
                worker.log(f"  sends {len(batch)} to {topic}:{partition} WITHOUT STAMPS")
                removed = [stamp.parse_stamp(m[2][0][1]) if m[2] else None for m in batch]
                batch = [(key, value, (), *rest) for key, value, _, *rest in batch]
            recorder, is_change = worker.capture.recorder, topic in worker.app.changelogs.values()
            offsets = []
            for attempt in range(1 + world.happens("retry")):
                if attempt:
                    world.bare_copies.update((topic, partition, o) for o in offsets if any(removed))
                    for each in () if is_change else filter(None, removed):
                        recorder.ack(each.seq, topic, -1, -1)
                    yield world.rng.randint(100, 500)
                worker.may_die()
                offsets = [self._append(topic, partition, *message[:4]) for message in batch]
            yield world.rng.choice(world.conditions.delays_ms)
            worker.may_die()
            for message, offset, each in zip(batch, offsets, removed, strict=True):
                if each and is_change:
                    recorder.ack_write(each.seq, topic, partition, offset)
                message[4](offset)
        del self.queues[topic, partition]

    def _append(self, topic, partition, key, value, headers, sent):
        cluster = self.world.cluster
        fact = cluster.append(topic, partition, key, value=value, headers=headers, sent=sent)
        if sent:
            self.worker.check_ownership(sent.step)
        self.worker.log(f"  appends {fact} from {sent.step if sent else 'a delete'}")
        return fact.record.offset
