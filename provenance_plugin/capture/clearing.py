"""Faust 0.11 tells the changelog nothing of a `clear()`, so a recovery brings the values back."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import faust
from faust.tables.sets import ChangeloggedSet

from provenance_plugin.capture.set_tap import SetTap


def install() -> None:
    table: Any = faust.Table
    if "on_clear" not in vars(table):
        table.clear = _clearing_table(table.clear)
    members: Any = ChangeloggedSet
    if "on_clear" not in vars(members):
        members.clear = _clearing_set(members.clear)


def _clearing_table(original: Callable[[Any], None]) -> Callable[[Any], None]:
    @wraps(original)
    def clear(table: Any) -> None:
        original(table)
        if (tap := table.provenance_tap) is not None:
            with tap.capture.guard():
                tap.changelog_failed()

    return clear


def _clearing_set(original: Callable[[Any], None]) -> Callable[[Any], None]:
    @wraps(original)
    def clear(members: Any) -> None:
        if isinstance(tap := members.manager.table.provenance_tap, SetTap):
            with tap.capture.guard():
                tap.changing(members.key)
                tap.stamps.clear()
                tap.changelog_failed()
        original(members)

    return clear
