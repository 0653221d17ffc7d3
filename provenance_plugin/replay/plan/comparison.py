"""Compares a step's replay with what it really sent, and with its altered run."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from difflib import SequenceMatcher
from itertools import zip_longest

from provenance_plugin.formats import exact_json
from provenance_plugin.formats.address import is_channel
from provenance_plugin.formats.gaps import GapKind
from provenance_plugin.replay import marks
from provenance_plugin.replay.plan import fields
from provenance_plugin.replay.plan.context import ReplayContext
from provenance_plugin.replay.plan.steps import Logged, Place, Send
from provenance_plugin.replay.protocol import InputRecord, Outcome, Sent
from provenance_plugin.trace.lineage import Lineage

Ignored = dict[str, set[str]]  # by topic: the fields that come from the clock or from randomness


class Comparison:
    """For some steps of one run. `ignored` grows as it finds such fields."""

    def __init__(
        self,
        context: ReplayContext,
        steps: list[Logged],
        places: Mapping[int, Place],
        ignored: Ignored,
    ) -> None:
        self._context, self._places, self._ignored = context, places, ignored
        self._kept: dict[Place, InputRecord] = {}
        # Outside groups the journal has no checksums, so the records in Kafka serve.
        self._fetch([send for step in steps for send in step.sends if not send.checksum])

    def is_faithful(self, step: Logged, outcome: Outcome, variants: Sequence[Outcome]) -> bool:
        if len(step.sends) != len(outcome.sends):
            return False
        alike = [other.sends for other in variants if len(other.sends) == len(step.sends)]
        for at, (send, sent) in enumerate(zip(step.sends, outcome.sends, strict=True)):
            if varying := self._context.fields.varying(sent, (sends[at] for sends in alike)):
                self._ignored.setdefault(sent.topic, set()).update(varying)
            if not self._matches(send, sent):
                return False
        return True

    def may_vary(self, step: Logged, outcome: Outcome) -> bool:
        """Whether fields that are left out could make an unfaithful replay a faithful one."""
        self._fetch(step.sends)
        return len(step.sends) == len(outcome.sends) and any(map(self._recorded, step.sends))

    def differences(
        self, step: Logged, was: Sequence[Sent], would: list[Sent]
    ) -> Iterator[tuple[Send | None, Sent | None, Sent | None]]:
        """Pairs the two lists of sends, topic by topic and key by key."""
        if list(was) == would:
            return
        old: dict[object, list[tuple[Send, Sent]]] = defaultdict(list)
        new: dict[object, list[Sent]] = defaultdict(list)
        for pair in zip(step.sends, was, strict=True):
            old[self._line(pair[1])].append(pair)
        for sent in would:
            new[self._line(sent)].append(sent)
        for line in {**old, **new}:
            sides = [self._gist(sent) for _, sent in old[line]], list(map(self._gist, new[line]))
            for tag, a, a_end, b, b_end in SequenceMatcher(
                None, *sides, autojunk=False
            ).get_opcodes():
                pairs = (
                    zip_longest(old[line][a:a_end], new[line][b:b_end]) if tag != "equal" else ()
                )
                for real, after in pairs:
                    send, before = real or (None, None)
                    yield send, self._as_it_was(send, before), self._as_it_was(send, after)

    def with_kafka(
        self, lineage: Lineage, step: Logged, outcome: Outcome
    ) -> Iterator[tuple[int, Place | None, Sent | None, Sent | None]]:
        """As `differences`, with each send's seq and place. The real records stand for a replay."""
        would = [
            Sent(sent.topic, None, None, sent.key, sent.value, ())
            for sent in outcome.sends
            if not is_channel(sent.topic)
        ]
        sends, was = [send for send in step.sends if not is_channel(send.topic)], []
        for send in sends:
            if recorded := self._recorded(send):
                was.append(Sent(send.topic, None, None, recorded.key, recorded.value, ()))
            elif send.checksum:
                unknown = Sent(send.topic, None, None, None, None, ())
                was.append(next(filter(send.is_made_by, would), unknown))
            else:
                message = (
                    f"Records that {step.pe} sent to {send.topic} are not there to compare with."
                )
                lineage.gap(GapKind.EXPIRED, message, pe=step.pe, topic=send.topic)
                return
        real = step if len(sends) == len(step.sends) else replace(step, sends=sends)
        for sent, before, after in self.differences(real, was, would):
            yield sent.seq if sent else step.id, sent and self._places.get(sent.seq), before, after

    def _matches(self, send: Send, sent: Sent) -> bool:
        recorded = self._recorded(send)
        checksum = send.checksum or (
            marks.checksum(recorded.key, recorded.value) if recorded else 0
        )
        if not checksum or send._replace(checksum=checksum).is_made_by(sent):
            return True
        if not (ignored := self._ignored.get(sent.topic)) or sent.topic != send.topic:
            return False
        self._fetch([send])
        if (recorded := self._recorded(send)) is None:
            return False
        return self._context.fields.differing(recorded, sent) <= ignored

    def _line(self, sent: Sent) -> object:
        return sent.topic, None if fields.KEY in self._ignored.get(sent.topic, ()) else sent.key

    def _gist(self, sent: Sent) -> object:
        ignored = self._ignored.get(sent.topic)
        return self._context.fields.gist(sent, ignored) if ignored else sent

    def _as_it_was(self, send: Send | None, sent: Sent | None) -> Sent | None:
        """With the real record's ignored fields, so that later agents meet no change in those."""
        recorded = send and self._recorded(send)
        if not (sent and recorded and (ignored := self._ignored.get(sent.topic))):
            return sent
        sent = sent._replace(key=recorded.key) if fields.KEY in ignored else sent
        with suppress(ValueError, RecursionError):
            value, real = (exact_json.loads(each.value or b"") for each in (sent, recorded))
            value = fields.restored(value, real, ignored)
            data = exact_json.dumps(value, exact_json.SPACED).encode()
            return sent._replace(value=recorded.value if value == real else data)
        return sent

    def _recorded(self, send: Send) -> InputRecord | None:
        return self._kept.get(self._places.get(send.seq, (-1, -1)))

    def _fetch(self, sends: list[Send]) -> None:
        wanted = {self._places[send.seq] for send in sends if send.seq in self._places}
        self._kept |= self._context.kept_at(wanted - self._kept.keys())
