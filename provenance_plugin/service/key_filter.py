"""Picks the records that have a key, in whichever form an answer may have shown it."""

import re
import time
from collections.abc import Iterable
from typing import Any

from provenance_plugin.formats import exact_json
from provenance_plugin.formats.key_names import offered
from provenance_plugin.formats.records import Record
from provenance_plugin.formats.values import binary_key, likeness
from provenance_plugin.typed.decoder import Decoder
from provenance_plugin.typed.framing import KEY_HEADER, frames
from provenance_plugin.typed.showing import Undecoded, shown_key

_REMEMBERED = 50_000
_COMPARED = 2000  # to offer the nearest, where nothing is found
_PLAIN = re.compile(rb"[ -~]{0,1000}")


class KeyFilter:
    """For one search. With no key, it keeps every record."""

    def __init__(self, key: Any, decoder: Decoder, deadline: float) -> None:
        # Why some keys could not be compared, if any could not.
        self.doubt: str | None = None
        self._key, self._decoder, self._deadline = key, decoder, deadline
        self._likeness = likeness(key)
        self._bytes = binary_key(key)
        self._texts = _texts(key)
        self._verdicts: dict[tuple[bytes, bytes | None], bool] = {}
        self._word = max(_words(self._likeness), key=len, default="").encode()
        self._others: list[Any] = []

    def keep(self, records: Iterable[Record]) -> list[Record]:
        return list(records if self._key is None else filter(self.matches, records))

    def near_keys(self) -> str:
        texts = (exact_json.dumps(key, ensure_ascii=False) for key in self._others)
        return offered(exact_json.dumps(self._key, ensure_ascii=False), (t[:200] for t in texts))

    def matches(self, record: Record) -> bool:
        if record.key is None:
            return False
        if record.key in self._texts or record.key == self._bytes:
            return True
        name = record.key, dict(record.headers).get(KEY_HEADER)
        is_plain = len(self._others) == _COMPARED and not name[1] and _PLAIN.fullmatch(record.key)
        if is_plain and self._word not in record.key:  # which spares decoding most of a million
            return False
        if (verdict := self._verdicts.get(name)) is None:
            verdict = self._is_shown_so(record)
            if len(self._verdicts) < _REMEMBERED:
                self._verdicts[name] = verdict

        return verdict

    def _is_shown_so(self, record: Record) -> bool:
        if time.monotonic() > self._deadline and frames(
            record.key or b"", record.headers, KEY_HEADER
        ):
            self.doubt = "The time to ask for their schemas ran out."
            return False
        shown = shown_key(self._decoder, record)
        if isinstance(shown, Undecoded) and self._bytes is None:
            self.doubt = shown["unreadable"]
        if len(self._others) < _COMPARED:
            self._others.append(shown)
        return bool(likeness(shown) == self._likeness)


def _words(like: Any) -> list[str]:
    """What is in a key's text however it is written."""
    if isinstance(like, str):
        return re.findall("[A-Za-z0-9]+", like)
    return [word for part in like for word in _words(part)]


def _texts(key: Any) -> set[bytes]:
    """Faust writes a key as raw text or as JSON, and JSON text again as a JSON string."""
    texts = {
        exact_json.dumps(key, separators, ensure_ascii=plain)
        for plain in (True, False)
        for separators in (exact_json.COMPACT, exact_json.SPACED)
    }
    spaced = exact_json.dumps(key, exact_json.SPACED)
    texts.add(key if isinstance(key, str) else exact_json.dumps(spaced))
    return {text.encode(errors="backslashreplace") for text in texts}
