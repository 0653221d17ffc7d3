"""Charges memory to the query in hand, before it is allocated. With no query, it does nothing.

A charge may wait for other queries, so make it under no lock. It may also raise LimitError. Only
those of the query's own thread count. Sizes are in bytes.
"""

from contextvars import ContextVar
from typing import Protocol


class Chargeable(Protocol):
    def keep(self, size: int) -> None: ...

    def use(self, size: int) -> None: ...

    def use_only(self, size: int) -> None: ...


ACCOUNT: ContextVar[Chargeable | None] = ContextVar("account", default=None)


def keep(size: int) -> None:
    """For what stays until the query is answered. These add up."""
    if account := ACCOUNT.get():
        account.keep(size)


def use(size: int) -> None:
    """For what one operation works with and then lets go. Only the largest counts."""
    if account := ACCOUNT.get():
        account.use(size)


def use_only(size: int) -> None:
    """The operations so far are over, and what is left to do needs no more than this."""
    if account := ACCOUNT.get():
        account.use_only(size)
