"""What is true at one moment of a world, and which omissions and doubts are allowed."""

from functools import cached_property

from tests.simulator.app import SEND_VERBS
from tests.simulator.scheduler import START_MS


class Oracle:
    def __init__(self, world):
        self.world, self.facts = world, world.facts
        changelogs = {topic for app in world.apps for topic in app.changelogs.values()}
        self.records = [fact for fact in self.facts.records if fact.record.topic not in changelogs]
        self.journal = [header for _, header in world.cluster.kept_journal()]
        self._journaled = {(header.run, header.number) for header in self.journal}

    def sources(self, fact, rules):
        taint = fact.taint(rules) | fact.bit if fact else 0
        return [record for record in self.records if record.bit & taint and record.is_source]

    def derived(self, source, rules):
        return [record for record in self.records if record.taint(rules) & source.bit]

    def live_cells(self, source, rules):
        values = {cell: held[-1].value for cell, held in self.world.cells.histories().items()}
        return {cell: v for cell, v in values.items() if v and v.taint(rules) & source.bit}

    def live_variables(self, source, rules):
        values = [v for worker in self.world.running() for v in worker.variables.cells.values()]
        return [value for value in values if value.taint(rules) & source.bit]

    def stored(self, source, rules):
        values = (value for store in self.world.stores.values() for value in store.values())
        return [value for value in values if value.is_stored and value.taint(rules) & source.bit]

    def values_since(self, cell, as_of):
        """The cell's present value, and then those that it has held since that time."""
        history = self.world.cells.histories()[cell]
        first = next(
            (at for at, held in enumerate(history) if held.since_ms >= as_of), len(history)
        )
        return [held.value for held in reversed(history[max(first - 1, 0) :])]

    def path(self, source, target, rules, avoids=lambda fact: False):
        """One way by which the source reached the target, through no fact that is avoided."""
        before, waiting = {target: None}, [] if avoids(target) else [target]
        for fact in waiting:
            if fact is source:
                path = []
                while fact:
                    path.append(fact)
                    fact = before[fact]
                return path
            for parent in fact.parents(rules):
                # A call's read has no bit of its own.
                is_behind = parent.taint(rules) & source.bit or not source.bit
                leads_there = parent is source or (is_behind and not avoids(parent))
                if parent not in before and leads_there:
                    before[parent] = fact
                    waiting.append(parent)
        return None

    def is_lost(self, step):
        """The journal lacks some of it, for now or for ever."""
        return step.unacked > 0 or not all(self._has(step.worker, n) for n in step.batches)

    def broke_ownership(self, fact):
        return bool(fact.step and fact.step.broke and self.is_lost(fact.step))

    def broken_by_calls(self, fact):
        """The assumptions about calls that the fact's step made false, as answers name them."""
        if not (step := fact.step) or not step.calls or not self.is_lost(step):
            return
        app, worker = step.worker.app.name, step.worker
        alike = (s for s in self.facts.steps if s.pe == step.pe and not self.is_lost(s))
        seen = {call for other in alike for call in other.calls}
        is_unknown = not any(header.run == worker.capture.recorder.run for header in self.journal)
        for call in step.calls:
            if call not in seen:
                yield "store", app, call[0]
            if is_unknown or step.is_zombie:
                yield "ownership", app, call[0]

    def may_be_doubted(self, record):
        return self._is_suspect(record, self._suspect_steps)

    def describe(self, path):
        lines = []
        for fact in path:
            step, maker = fact.step, "from a foreign producer"
            if step:
                state = "LOST" if step.worker.is_captured else "UNCAPTURED"
                maker = f"in {step}, batches {sorted(step.batches)}"
                maker += f" {state}" * self.is_lost(step)
                maker += f", broke {sorted(step.broke)}" * bool(step.broke)
            lines.append(f"      {(fact.true_ms - START_MS) / 1000:8.3f} {fact} {maker}")
        return "\n".join(lines)

    def _has(self, worker, batch):
        return (worker.capture.recorder.run, batch) in self._journaled

    @cached_property
    def _first_holes(self):
        return {
            worker: next(n for n in range(worker.capture.batch + 1) if not self._has(worker, n))
            for worker in self.world.workers
        }

    @cached_property
    def _suspect_steps(self):
        """Lost steps, those that read what a lost step could have written, and what follows."""
        suspects = {s for s in self.facts.steps if self.is_lost(s) or self._read_after_loss(s)}
        while True:
            found = {
                step
                for step in self.facts.steps
                if step not in suspects
                and any(self._is_suspect(fact, suspects) for fact in _seen_by(step))
            }
            if not found:
                return suspects
            suspects |= found

    def _read_after_loss(self, step):
        spanned = range(min(step.batches), max(step.batches))
        if not all(self._has(step.worker, batch) for batch in spanned):
            return True  # nothing shows that it did nothing in the batch that is missing
        if step.has_state and self._first_holes[step.worker] <= max(step.batches):
            return True
        # A sequence number shows whether a lost tail wrote to a folder, but not a shed batch.
        return any(
            not all(self._has(*change) for change in folder.changes[:count])
            or any(self._has_shed(other) for other in folder.openers if other is not step.worker)
            for folder, count in step.folders.items()
        )

    def _has_shed(self, worker):
        later = range(self._first_holes[worker], worker.capture.batch + 1)
        return any(self._has(worker, batch) for batch in later)

    def _is_suspect(self, fact, suspects):
        if fact.step:
            is_bare = fact.record and fact.address in self.world.bare_copies
            return is_bare or fact.step in suspects
        # A foreign record looks like the output of a worker that the journal knows nothing of.
        return any(
            fact.record.topic in worker.app.outputs
            and (
                self._may_be_unknown(worker)
                or _has_timer_for(worker.app, fact.record.topic)
                or not self._was_watched(worker.app, fact.record)
            )
            for worker in self.world.workers
        )

    def _was_watched(self, app, record):
        """Whether watermarks put it within one generation. Nothing shows a group to be empty."""
        sides = {
            (header.run, header.generation, mark.first > record.offset)
            for header in self.journal
            for mark in header.evidence.watermarks
            if (header.app, mark.topic, mark.partition) == (app.name, *record[:2])
        }
        after = [side for side in sides if side[2] and (*side[:2], False) in sides]
        return (
            bool(after) and self.world.cluster.partition_count == self.world.conditions.partitions
        )

    def _may_be_unknown(self, worker):
        batches = worker.capture.batch + (not worker.is_alive and not worker.is_closed)
        return not worker.is_captured or self._first_holes[worker] < max(batches, 1)


def _has_timer_for(app, topic):
    """A timer runs even in a worker that has no partition, and nothing shows such a worker."""
    timers = (pe for pe in app.pes if pe.source is None)
    return any(topic in pe.targets(SEND_VERBS) or not pe.is_fully_listed for pe in timers)


def _seen_by(step):
    if step.trigger:
        yield step.trigger
    yield from step.reads
    for store, count in step.views.items():
        yield from store.values[:count]
