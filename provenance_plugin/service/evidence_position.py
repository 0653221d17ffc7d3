"""How far evidence files have been kept for one partition, as the archive holds it.

Every record before `next` has its final file, or is `waiting` for another look. That is true of any
position that any replica wrote, so it does not matter whose is written last.

Records are put down as waiting before they are looked at. So one that kills the service does that
ever more rarely, and in the end is given up.
"""

import json
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from provenance_plugin.errors import FormatError, ProvenanceError
from provenance_plugin.index.rows import NO_INTS, Ints, among, ranges_of, union

POSITION_VERSION = 1
LOOKS = 9  # over about a day
BATCH = 64
_FIRST_WAIT_MS, _GROWTH = 4000, 4


class Turn(NamedTuple):
    due_ms: int
    looks: int  # so far
    is_begun: bool  # the last of those has not ended, or ended in a crash


@dataclass(frozen=True)
class Position:
    next: int
    leader_epoch: int = 0
    # Offsets below the first number were given out again from the leader epoch that is the second.
    reused: tuple[int, int] = (0, 0)
    waiting: dict[Turn, Ints] = field(default_factory=dict)

    def due(self, now_ms: int) -> tuple[int, Ints]:
        """How many looks some records have had, and those records. After a crash, one at a time."""
        turn = min(self.waiting, default=None)
        if turn is None or turn.due_ms > now_ms:
            return 0, NO_INTS
        return turn.looks, self.waiting[turn][: 1 if turn.is_begun else BATCH]

    def without(self, offsets: Ints) -> Self:
        left = ((turn, own[~among(own, offsets)]) for turn, own in self.waiting.items())
        return replace(self, waiting={turn: own for turn, own in left if len(own)})

    def put_off(self, offsets: Ints, looks: int, now_ms: int, *, is_begun: bool) -> Self:
        """Times are rounded up, so that there are few turns however many records wait."""
        wait_ms = _FIRST_WAIT_MS * _GROWTH ** (min(looks, LOOKS - 1) - 1)
        turn = Turn(now_ms + wait_ms + -now_ms % (wait_ms // 4), looks, is_begun)
        waiting = self.without(offsets).waiting
        if len(offsets):
            waiting[turn] = union([offsets, waiting.get(turn, NO_INTS)])
        return replace(self, waiting=waiting)

    def under_leader(self, leader_epoch: int, kept_until: int) -> Self:
        """A new leader may have lost the log's end, and gives those offsets to other records."""
        if kept_until >= self.next:
            return replace(self, leader_epoch=leader_epoch)
        reused = max(self.next, self.reused[0]), leader_epoch
        lost = union(own[own >= kept_until] for own in self.waiting.values())
        return replace(
            self.without(lost), next=kept_until, leader_epoch=leader_epoch, reused=reused
        )

    def to_bytes(self) -> bytes:
        waiting = [
            {"due": due_ms, "looks": looks, "begun": is_begun, "ranges": ranges_of(own).tolist()}
            for (due_ms, looks, is_begun), own in sorted(self.waiting.items())
        ]
        fields = {"next": self.next, "leader_epoch": self.leader_epoch, "reused": self.reused}
        return json.dumps({"version": POSITION_VERSION, **fields, "waiting": waiting}).encode()

    @classmethod
    def from_bytes(cls, data: bytes, name: str) -> Self:
        """Raises FormatError for damage, and another ProvenanceError for a later format."""
        try:
            fields = json.loads(data)
            if fields["version"] > POSITION_VERSION:
                raise ProvenanceError(
                    f"{name} has format {fields['version']}, and this release reads up to "
                    f"{POSITION_VERSION}. Upgrade the service."
                )
            waiting = {
                Turn(int(each["due"]), max(1, int(each["looks"])), bool(each["begun"])): union(
                    np.arange(first, last + 1, dtype=np.int64) for first, last in each["ranges"]
                )
                for each in fields["waiting"]
            }
            end, epoch = map(int, fields["reused"])
            position = cls(int(fields["next"]), int(fields["leader_epoch"]), (end, epoch), waiting)
            return position.without(NO_INTS)
        except (ValueError, KeyError, TypeError, OverflowError, MemoryError) as error:
            raise FormatError(f"{name} is damaged.") from error
