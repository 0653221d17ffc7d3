"""What an answer says of its own quality: what it could not see, took on trust, or widened."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any


class GapKind(StrEnum):
    """docs/guarantees.md says what each means."""

    LOST_TAIL = "lost_tail"
    LATE = "late"
    SHED = "shed"
    UNREADABLE = "unreadable"
    EXPIRED = "expired"
    TOPIC_RECREATED = "topic_recreated"
    TRUNCATED = "truncated"
    UNKNOWN_STATE = "unknown_state"
    UNSTAMPED = "unstamped"
    UNJOURNALED = "unjournaled"
    OPAQUE_STATE = "opaque_state"
    UNTRACED = "untraced"
    UNACKNOWLEDGED = "unacknowledged"
    COLLISION = "collision"
    DEPTH = "depth"
    LIMIT = "limit"
    # Of calls' values:
    UNRECORDED = "unrecorded"
    WITHHELD = "withheld"
    # Of an evidence file:
    UNDECODED = "undecoded"
    # Of rules:
    UNDECIDED = "undecided"
    UNCONVERTED = "unconverted"
    UNORDERED = "unordered"
    # Of replay:
    NO_SNAPSHOT = "no_snapshot"
    NOT_REPLAYED = "not_replayed"
    REPLAY_FAILED = "replay_failed"
    CHANGED_CODE = "changed_code"
    MISMATCH = "mismatch"
    OVERLAP = "overlap"
    CLOCK = "clock"
    RANDOMNESS = "randomness"


@dataclass(frozen=True)
class Note:
    """`kind` and `details` say which note it is. `message` is only for people."""

    kind: str
    message: str
    details: dict[str, Any] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        return {"kind": str(self.kind), "message": self.message, **self.details}


class Gap(Note):
    """Something that could not be seen. One is enough to make an answer partial."""


class Assumption(Note):
    """Something that was taken on trust. A complete answer is complete if these hold."""


class Widening(Note):
    """Why an answer may hold more than the causes. Its details have the `remedy`."""
