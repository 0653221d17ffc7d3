"""A memory table's dict that notes which keys change, for a worker's snapshots and for replay."""

from collections.abc import Iterable, Iterator
from typing import Any
from weakref import WeakSet

from faust.tables.sets import ChangeloggedSet

from provenance_plugin.capture.views import LentItems, LentValues
from provenance_plugin.formats import objects
from provenance_plugin.formats.objects import SCALARS, UnsupportedError
from provenance_plugin.replay.snapshot import Entry

MAX_CHANGED_KEYS = 200_000
_ABSENT = object()


def encode_cell(value: Any) -> bytes:
    return objects.encode(value.data if isinstance(value, ChangeloggedSet) else value)


class _Frozen:
    """A shallow copy. A value that the app is about to get hold of is encoded first."""

    def __init__(self, contents: dict[Any, Any], moved: set[Any]) -> None:
        self._contents, self._moved = contents, moved
        self._encoded: dict[Any, bytes | UnsupportedError] = {}

    def preserve(self, key: Any) -> None:
        value = self._contents.get(key, _ABSENT)
        if value is not _ABSENT and key not in self._encoded:
            try:
                self._encoded[key] = encode_cell(value)
            except UnsupportedError as error:
                self._encoded[key] = error

    def __iter__(self) -> Iterator[Entry]:
        for key, value in self._contents.items():
            spelled = objects.encode(key)
            if value is _ABSENT or key in self._moved:
                yield spelled, None  # so that a key that came back goes to the end, as it did
            if value is not _ABSENT:
                encoded = self._encoded.get(key) or encode_cell(value)
                if isinstance(encoded, UnsupportedError):
                    raise encoded
                yield spelled, encoded
        self._contents = {}


class TrackedDict(dict[Any, Any]):
    """Stands in for the memory store's dict. Whoever gets a mutable value may change it."""

    def __init__(self, contents: dict[Any, Any]) -> None:
        super().__init__(contents)
        self.overflowed = False
        self.changed: dict[Any, bool] = {}  # whether the key is new, in the order of insertion
        self._unread: WeakSet[_Frozen] = WeakSet()

    def freeze(self, *, whole: bool) -> dict[int, Iterable[Entry]]:
        changed, self.changed, self.overflowed = self.changed, {}, False
        if whole:
            frozen = _Frozen(dict.copy(self), set())
        else:
            contents = {key: dict.get(self, key, _ABSENT) for key in changed}
            frozen = _Frozen(contents, {key for key, is_new in changed.items() if is_new})
        self._unread.add(frozen)
        return {-1: frozen}

    def applying(self, batch: list[Any]) -> None:
        """The store applies a changelog through this dict's own methods."""

    def __getitem__(self, key: Any) -> Any:
        value = super().__getitem__(key)
        if type(value) not in SCALARS:
            self._lend(key)
        return value

    def __setitem__(self, key: Any, value: Any) -> None:
        if key not in self:
            self.changed.pop(key, None)
            self.changed[key] = True
        self._change(key)
        super().__setitem__(key, value)

    def __delitem__(self, key: Any) -> None:
        super().__delitem__(key)
        self._change(key)

    def pop(self, key: Any, *default: Any) -> Any:
        self._lend(key)
        return super().pop(key, *default)

    def update(self, *args: Any, **named: Any) -> None:
        for key, value in dict(*args, **named).items():
            self[key] = value

    def clear(self) -> None:
        self.overflowed = True
        super().clear()

    def items(self) -> Any:
        return LentItems(super().items(), self._lend_value)

    def values(self) -> Any:
        return LentValues(super().items(), self._lend_value)

    def _lend_value(self, key: Any, value: Any) -> None:
        if type(value) not in SCALARS:
            self._lend(key)

    def _lend(self, key: Any) -> None:
        self._change(key)
        if self._unread:
            for frozen in self._unread:
                frozen.preserve(key)

    def _change(self, key: Any) -> None:
        self.changed.setdefault(key, False)
        if len(self.changed) > MAX_CHANGED_KEYS:
            self.changed, self.overflowed = {}, True
