"""Routes every way of using a table to that table's tap.

The methods are replaced on Faust's own classes, beneath any subclass of the app's, so a tap sees
the keys that reach the store. A table with no tap behaves as it did.
"""

import sys
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import faust
from faust.tables.objects import ChangeloggedObjectManager
from faust.tables.sets import SetTable

from provenance_plugin.capture import compiled, failures
from provenance_plugin.capture.rocks_tap import RocksTap
from provenance_plugin.capture.run import Capture
from provenance_plugin.capture.set_tap import SetTap
from provenance_plugin.capture.shapes import SCALARS
from provenance_plugin.capture.sites import PLAIN, UPDATE, site_of
from provenance_plugin.capture.taps import Tap
from provenance_plugin.capture.views import LentItems, LentValues
from provenance_plugin.faust_private import hooks
from provenance_plugin.formats.topology import Table

_caller = sys._getframe  # noqa: SLF001


def install() -> None:
    table: Any = faust.Table
    table.provenance_tap = None
    replacements: dict[str, Callable[[Any], Any]] = {
        "__getitem__": _getting,
        "__setitem__": _setting,
        "__delitem__": _deleting,
        "__contains__": _finding,
        "update": _updating,
        "raw_update": _overwriting,
        "clear": _clearing,
        "apply_changelog_batch": _applying,
        **dict.fromkeys(("__len__", "__iter__", "keys"), _scanning),
        "items": partial(_viewing, LentItems),
        "values": partial(_viewing, LentValues),
        "copy": _copying,
    }
    for name, replacement in replacements.items():
        original = getattr(table, name)
        setattr(table, name, wraps(original)(replacement(original)))
    for name, method in (("table_get", "__getitem__"), ("table_set", "__setitem__")):
        python = getattr(table, method)
        setattr(table, method, compiled.hook(name, python, python.__wrapped__))
    sets: Any = SetTable
    sets.__getitem__ = _getting_set(sets.__getitem__)
    manager: Any = ChangeloggedObjectManager
    manager.send_changelog_event = _changing_set(manager.send_changelog_event)
    manager.sync_from_storage = _loading_sets(manager.sync_from_storage)


def tap_table(capture: Capture, table: Any) -> Tap:
    kind = hooks.store_kind(table)
    if isinstance(table, SetTable):
        tap: Tap = SetTap(capture, table)
    else:
        tap = RocksTap(capture, table) if kind == "rocksdb" else Tap(capture, table)
    table.provenance_tap = table.changelog_topic.provenance_changelog_of = tap
    window = table.window
    shape = (float(window.size), float(window.step)) if hasattr(window, "step") else ()
    changelog, by_key = table.changelog_topic_name, bool(table.use_partitioner)
    capture.tables.append(Table(table.name, kind, changelog, table.is_global, shape, by_key))
    if window is not None and window.expires and "on_window_close" not in vars(table):
        _tap_expiry(table)
    return tap


def _tap_expiry(table: Any) -> None:
    """Faust's clean-up is the only caller of the store's `pop`, and calls back right after it."""
    pop, on_close = table.data.pop, table.on_window_close

    def expire(key: Any, *default: Any) -> Any:
        if (tap := table.provenance_tap) is not None:
            with tap.capture.guard():
                tap.expiring(key)
        return pop(key, *default)

    async def on_window_close(key: Any, value: Any) -> None:
        try:
            await on_close(key, value)
        except Exception as error:
            failures.note(table.app.provenance_capture, error)
            raise
        finally:
            if (tap := table.provenance_tap) is not None:
                tap.capture.leave(tap.closing)

    table.data.pop, table.on_window_close = expire, on_window_close


def _getting(original: Any) -> Any:
    def get(table: Any, key: Any) -> Any:
        tap = table.provenance_tap
        if tap is None:
            return original(table, key)
        # Faust's own steps, spelt out, since only they tell a stored value from a default.
        table.on_key_get(key)
        data = table.data
        found = key in data
        value = data[key] if found else None
        try:
            site = site_of(_caller(1))
            if site == UPDATE and tap.shares_objects:
                tap.updating[key] = found
            elif found:
                tap.got(key, value, site)
            else:
                tap.missed(key, site)
        except Exception:
            tap.capture.fail()
        return value if found else table.__missing__(key)

    return get


def _setting(original: Any) -> Any:
    def set_(table: Any, key: Any, value: Any) -> None:
        tap = table.provenance_tap
        if tap is None:
            original(table, key, value)
            return
        try:
            site = site_of(_caller(1))
            if (
                site == UPDATE
                and type(value) in SCALARS
                and tap.shares_objects
                and key in tap.updating
            ):
                tap.adding(key, tap.updating.pop(key))
            else:
                tap.setting(key, value, site)
        except Exception:
            if tap.accepts(key):
                tap.capture.fail()
        try:
            table.on_key_set(key, value)
            table.data[key] = value
        except BaseException:
            with tap.capture.guard():
                tap.set_failed(key)
            raise
        if tap.stamps:
            tap.stamps.clear()  # a subclass sent no changelog record

    return set_


def _deleting(original: Any) -> Any:
    def delete(table: Any, key: Any) -> None:
        original(table, key)
        if (tap := table.provenance_tap) is not None:
            with tap.capture.guard():
                tap.deleted(key)

    return delete


def _finding(original: Any) -> Any:
    def contains(table: Any, key: Any) -> Any:
        found = original(table, key)
        if (tap := table.provenance_tap) is not None:
            try:
                if found:
                    tap.found(key, site_of(_caller(1)))
                elif tap.recorder.placer_of:
                    tap.missed(key, PLAIN)
            except Exception:
                tap.capture.fail()
        return found

    return contains


def _scanning(original: Any) -> Any:
    def scan(table: Any) -> Any:
        if (tap := table.provenance_tap) is not None:
            with tap.capture.guard():
                tap.scanned()
        return original(table)

    return scan


def _viewing(lent: type[LentItems | LentValues], original: Any) -> Any:
    def view(table: Any) -> Any:
        if (tap := table.provenance_tap) is not None:
            frame = _caller(1)
            with tap.capture.guard():
                tap.scanned()
                if tap.holds_mutables:
                    return lent(table.data.items(), partial(tap.lend, site_of(frame)))
        return original(table)

    return view


def _copying(original: Any) -> Any:
    def copy(table: Any) -> Any:
        if (tap := table.provenance_tap) is not None:
            with tap.capture.guard():
                tap.scanned()
                for key, value in table.data.items() if tap.holds_mutables else ():
                    tap.lend(PLAIN, key, value)
        return original(table)

    return copy


def _updating(original: Any) -> Any:
    def update(table: Any, *mappings: Any, **named: Any) -> None:
        tap = table.provenance_tap
        if tap is None or not all(hasattr(mapping, "items") for mapping in mappings):
            original(table, *mappings, **named)
            return
        pairs = [pair for mapping in (*mappings, named) for pair in mapping.items()]
        with tap.capture.guard():
            for key, value in pairs:
                tap.setting(key, value, PLAIN)
        try:
            original(table, *mappings, **named)
        except BaseException:
            with tap.capture.guard():
                for key, _ in pairs:
                    tap.set_failed(key)
            raise
        tap.stamps.clear()

    return update


def _overwriting(original: Any) -> Any:
    def raw_update(table: Any, *args: Any, **named: Any) -> None:
        pairs = dict(*args, **named)
        original(table, pairs)
        if (tap := table.provenance_tap) is not None:
            with tap.capture.guard():
                for key, value in pairs.items():
                    tap.setting(key, value, PLAIN)
                tap.stamps.clear()

    return raw_update


def _clearing(original: Any) -> Any:
    def clear(table: Any) -> None:
        tap = table.provenance_tap
        if tap is None:
            original(table)
            return
        keys = list(table.data)
        table.provenance_tap = None  # Faust iterates the table here, which the app does not see
        try:
            original(table)
        finally:
            table.provenance_tap = tap
        with tap.capture.guard():
            for key in keys:
                tap.deleted(key)

    return clear


def _applying(original: Any) -> Any:
    def apply(table: Any, batch: Any) -> None:
        if (tap := table.provenance_tap) is not None:
            batch = list(batch)
            with tap.capture.guard():
                tap.applying(batch)
        original(table, batch)

    return apply


def _getting_set(original: Any) -> Any:
    def get(table: Any, key: Any) -> Any:
        value = original(table, key)
        if (tap := table.provenance_tap) is not None:
            frame = _caller(1)
            with tap.capture.guard():
                tap.got(key, value, site_of(frame))
        return value

    return get


def _changing_set(original: Any) -> Any:
    def change(manager: Any, key: Any, operation: int, value: Any) -> None:
        if isinstance(tap := manager.table.provenance_tap, SetTap):
            with tap.capture.guard():
                tap.changing(key)
        original(manager, key, operation, value)

    return change


def _loading_sets(original: Any) -> Any:
    def load(manager: Any) -> None:
        tap = manager.table.provenance_tap
        if isinstance(tap, SetTap) and hooks.store_kind(manager.table) != "memory":
            with tap.capture.guard():
                tap.loading(manager.storage.keys())
        original(manager)

    return load
