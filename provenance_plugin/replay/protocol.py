"""What the service asks of a replay process, and what it gets back."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from provenance_plugin.errors import ProvenanceError

Headers = tuple[tuple[str, bytes | None], ...]
Cell = tuple[str, int, bytes]  # a table, a partition and a key, as in a snapshot
VARIANTS = 7  # guesses at what the clock and random numbers gave. The first is the best
FEW_VARIANTS = 4  # where each is a whole what-if or backtest
ANY_REQUEST = "*"  # as a digest: the reply is for the next call to its target, whatever it asks
SAVED = ""  # the table of the one cell that stands for what a group's `save` returns


class Problem(NamedTuple):
    kind: str  # of the gap that it becomes
    message: str


class InputRecord(NamedTuple):
    topic: str
    partition: int
    offset: int
    timestamp_ms: int
    key: bytes | None
    value: bytes | None
    headers: Headers = ()
    # The value is JSON that the agent is to get as it is, whatever its topic's format.
    is_plain: bool = False


class Sent(NamedTuple):
    topic: str  # for a channel, "@" and the agent that reads it
    partition: int | None
    timestamp_ms: int | None
    key: bytes | None
    value: bytes | None
    headers: Headers


class RecordedCall(NamedTuple):
    digest: str
    system: str
    writes: tuple[str, ...]
    ending: str | None  # as in the calls topic
    parts: bytes  # a list, as `objects` encodes it
    target: str = ""  # the first that it wrote, or else read
    seq: int = 0  # of its first operation


class Recording(NamedTuple):
    """What a step needs to make its calls again."""

    reference: str = ""
    key: str = ""  # of the digests
    calls: tuple[tuple[object, ...], ...] = ()  # each is a RecordedCall
    lack: str = ""  # why its calls are not known, as a clause
    lack_kind: str = ""  # of the gap, if it is not the usual one
    shows_targets: bool = False
    is_altered: bool = False  # its inputs, its state or its code may not be the real ones
    may_guess: bool = False  # a changed request to a web service gets the real one's reply


class CallMade(NamedTuple):
    system: str
    is_store: bool
    digest: str
    reads: tuple[bytes, ...]
    writes: tuple[bytes, ...]


class Unanswered(NamedTuple):
    """A step's call that had no recorded reply."""

    kind: str
    message: str
    sends: int  # how many the step had made before it
    is_needed: bool  # or it was a write whose result the app did not use, and the step went on
    differs: bool  # the step's calls are known, and this is not among them

    @property
    def problem(self) -> Problem:
        return Problem(self.kind, self.message)


class TableChange(NamedTuple):
    """A record of a table's changelog."""

    table: str
    partition: int
    key: bytes
    value: bytes | None


class Condition(NamedTuple):
    file: str
    line: int
    condition: str
    held: bool
    values: dict[str, Any]  # by their text in the condition


class StepToRun(NamedTuple):
    pe: str
    role: str
    inputs: tuple[InputRecord, ...]
    time_ms: int = 0
    window: bytes = b""  # the key of the one that closes, as `objects` encodes it,
    cell: bytes = b""  # and as the journal spells it, if it had a value
    calls_back: bool = False
    recording: Recording = Recording()
    changes: tuple[TableChange, ...] = ()  # to apply first
    explain: tuple[str, ...] = ()  # topics: find what keeps it from sending to one of these


class Restore(NamedTuple):
    pes: tuple[str, ...]
    stores: tuple[tuple[str, str], ...]  # each table's name and kind of store
    manifests: tuple[bytes, ...]  # oldest first; with none, the tables are empty
    patch: tuple[tuple[Cell, bytes | None], ...] = ()


class Outcome(NamedTuple):
    sends: tuple[Sent, ...] = ()
    problem: Problem | None = None
    nondeterminism: Problem | None = None  # a use of the clock or of randomness, if watched
    unanswered: Unanswered | None = None
    calls: tuple[CallMade, ...] = ()
    guessed: str = ""  # a service to which it sent another request, and got the real one's reply
    conditions: tuple[Condition, ...] = ()

    @property
    def lack(self) -> Problem | None:
        """A call with no reply, after which it did not do what the app would have done."""
        return self.unanswered.problem if self.unanswered and self.unanswered.is_needed else None


class ReplayError(ProvenanceError):
    """A replay process can do no more."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem.message)
        self.problem = problem


class ReplayProcess(Protocol):
    """One fresh copy of the app. Each method may raise ReplayError."""

    def restore(self, order: Restore) -> None: ...

    def run(
        self, steps: Sequence[StepToRun], *, watch: bool = False, variant: int = 0
    ) -> list[Outcome]: ...

    def touched(self) -> list[Cell]:
        """The cells that may have changed since the last call."""

    def read(self, cells: Sequence[Cell]) -> list[bytes | None]: ...

    def close(self) -> None: ...


class Sandbox(Protocol):
    @property
    def app_name(self) -> str:
        """As for `faust -A`."""

    @property
    def is_spent(self) -> bool:
        """Whether the query has had all of its time for replay."""

    @property
    def schemas(self) -> Mapping[tuple[str, str], str]:
        """What the registry has told the query's replays, by path and body."""

    def code(self, app: str) -> Mapping[str, str]:
        """The digest of each PE. Raises ReplayError if this is not the app that can be run."""

    def open(self, app: str) -> ReplayProcess: ...
