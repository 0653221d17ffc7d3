"""The memory that all queries share.

It has three parts. Every query is sure of a little, so small ones never wait. A common part goes to
whoever asks first, up to a share. The rest is for one query at a time, and the others wait their
turn. The one whose turn it is never waits for memory, so the line always moves.

Charges are estimates, so a slow query is also stopped if the process has really grown too much.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self

from provenance_plugin import memory
from provenance_plugin.service import heap
from provenance_plugin.settings import variable
from provenance_plugin.trace.context import LimitError

_LOOK_SECONDS = 0.05
_WAKE_SECONDS = 1.0
_REMEDY = f"Ask for less, as with a depth or packed offsets, or raise {variable('MEMORY_MB')}."


class Budget:
    def __init__(self, size: int, queries: int) -> None:
        self.size = size
        self.charged = 0
        self.refusals = 0
        self.assured = size // 16 // queries
        self.largest = size * 13 // 16
        self._share, self._common = size // 32, size // 8
        self._room = self._common
        self._turn: Account | None = None
        self._line: deque[Account] = deque()
        self._changed = threading.Condition()
        self._watched: set[Account] = set()
        self._at_rest = heap.resident_bytes()

    @property
    def waiting(self) -> int:
        return len(self._line)

    @contextmanager
    def account(self) -> Iterator["Account"]:
        """That of the query in hand, or else a new one, which ends with the block."""
        if isinstance(account := memory.ACCOUNT.get(), Account) and not account.is_closed:
            yield account
            return
        if not (self._watched or self._turn) and self._room == self._common:
            self._at_rest = heap.resident_bytes()
        token = memory.ACCOUNT.set(account := Account(self))
        try:
            yield account
        finally:
            memory.ACCOUNT.reset(token)
            with self._changed:
                account.is_closed = True  # a cancelled query's thread may go on for a moment
                self.shrink(account, 0)
            if account in self._watched or account.peak > self._share:
                heap.give_back()
            self._watched.discard(account)

    def checkpoint(self) -> Callable[[], None]:
        """Gives a function that takes back all that the query in hand is charged from now on."""
        account = memory.ACCOUNT.get()
        if not isinstance(account, Account):
            return lambda: None
        kept, refusal = account.kept, account.refusal

        def go_back() -> None:
            account.refusal = refusal
            account.settle(kept)

        return go_back

    def grow(self, account: "Account", size: int) -> None:
        with self._changed:
            self._line.append(account)
            try:
                while not (account.is_closed or self._admit(account, size)):
                    account.wait()
                    self._changed.wait(_WAKE_SECONDS)
            finally:
                was_first = self._line[0] is account
                self._line.remove(account)
                if was_first and self._turn is None:
                    self._changed.notify_all()

    def shrink(self, account: "Account", size: int) -> None:
        with self._changed:
            if size < account.held:
                is_freeing = account.held > self.assured or account is self._turn
                if not self._place_in_common(account, size):
                    self._set(account, size)
                if is_freeing:
                    self._changed.notify_all()

    def is_overrun(self, account: "Account") -> bool:
        with self._changed:
            if not account.is_closed:
                self._watched.add(account)
        return heap.resident_bytes() - self._at_rest > self.size

    def _admit(self, account: "Account", size: int) -> bool:
        if account is not self._turn:
            if self._place_in_common(account, size):
                return True
            if self._turn or self._line[0] is not account:
                return False
            self._turn = account
            self._room += self._beyond_assured(account.held)
            self._changed.notify_all()
        self._set(account, size)
        return True

    def _place_in_common(self, account: "Account", size: int) -> bool:
        has_turn = account is self._turn
        more = self._beyond_assured(size) - self._beyond_assured(0 if has_turn else account.held)
        if size > max(self._share, self.assured) or more > self._room:
            return False
        self._room -= more
        self._turn = None if has_turn else self._turn
        self._set(account, size)
        return True

    def _beyond_assured(self, size: int) -> int:
        return max(0, size - self.assured)

    def _set(self, account: "Account", size: int) -> None:
        self.charged += size - account.held
        account.held, account.peak = size, max(size, account.peak)


class Account:
    """One query's charges."""

    def __init__(self, budget: Budget) -> None:
        self.kept = self.held = self.peak = 0
        self.is_closed = False
        self.refusal = ""  # why a charge was last refused
        self._budget, self._used, self._looked_at = budget, 0, 0.0
        self._thread: int | None = None
        self._on_wait: Callable[[], None]

    @contextmanager
    def in_this_thread(self, on_wait: Callable[[], None] = lambda: None) -> Iterator[Self]:
        """Only its charges count, since tasks that a query starts inherit the account too.

        `on_wait` is called while it waits for memory, and raises LimitError once time is up.
        """
        self._thread, self._on_wait = threading.get_ident(), on_wait
        try:
            yield self
        finally:
            self._thread = None

    def keep(self, size: int) -> None:
        if threading.get_ident() == self._thread:
            self._reach(self.kept + size + self._used)
            self.kept += size

    def use(self, size: int) -> None:
        if size > self._used and threading.get_ident() == self._thread:
            self._reach(self.kept + size)
            self._used = size

    def use_only(self, size: int) -> None:
        if threading.get_ident() == self._thread:
            self._used = min(self._used, size)

    def settle(self, kept: int) -> None:
        """All but this much has been let go."""
        self.kept, self._used = min(kept, self.held), 0
        self._budget.shrink(self, self.kept)

    def wait(self) -> None:
        try:
            self._on_wait()
        except LimitError:
            raise self._refused(
                "The query ran out of time while it waited for memory that others held. Ask again."
            ) from None

    def check(self) -> None:
        """Raises if the process has outgrown the budget, whatever was charged."""
        if (now := time.monotonic()) > self._looked_at + _LOOK_SECONDS:
            self._looked_at = now
            if self._budget.is_overrun(self):
                heap.give_back()
                if self._budget.is_overrun(self):
                    raise self._too_large()

    def _reach(self, size: int) -> None:
        if size > self.held:
            # A trace that is stopped needs a little more, to say what it had found.
            if size > (self._budget.largest if self.refusal else self._budget.largest * 31 // 32):
                raise self._too_large()
            self._budget.grow(self, size)

    def _too_large(self) -> LimitError:
        size = self._budget.size / 2**20
        return self._refused(
            f"The query needs more memory than it may have of the service's {size:g} MB. {_REMEDY}"
        )

    def _refused(self, message: str) -> LimitError:
        self._budget.refusals += not self.refusal
        self.refusal = message
        return LimitError(message)
