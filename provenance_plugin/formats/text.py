"""Turns a file that someone saved into text."""

import math
import re
import unicodedata

from provenance_plugin.errors import ProvenanceError

_UNICODE = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]
# Latin-1 has every byte, so a title in some other code page does not stop the figures being read.
_CODE_PAGES = ["cp1252", "latin_1"]


def decode(data: bytes, name: str, *, unicode_only: bool = False) -> str:
    """Text with plain newlines, from UTF-8, UTF-16, UTF-32 or Windows-1252."""
    import charset_normalizer  # late, because most workers read no file

    matches = charset_normalizer.from_bytes(
        data, cp_isolation=_UNICODE + _CODE_PAGES, threshold=math.inf, preemptive_behaviour=False
    )
    # They come ranked by how natural they look, which in a short file can put UTF-8 second.
    match = min(matches, key=lambda each: each.encoding != "utf_8" or "\0" in str(each)[:2])
    text = re.sub(r"\r{1,2}\n|\r", "\n", str(match).lstrip("\ufeff").rstrip("\x1a\0"))
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ProvenanceError(
            f"{name} is not a text file: line {line} has a NUL. Save it as text, in UTF-8."
        )
    if unicode_only and match.encoding in _CODE_PAGES:
        line = next(n for n, each in enumerate(text.split("\n"), 1) if not each.isascii())
        raise ProvenanceError(f"{name}, line {line} is not utf-8. Save it as UTF-8.")
    return text


def pasting_hint(line: str) -> str:
    """What a line that does not parse may have brought from a web page, for its error message."""
    if line.startswith("```"):
        return " Remove the code fence."
    if stray := re.search(r"[^\S \t]|[\u200b\ufeff\u2018\u2019\u201c\u201d]", line):
        return f" The line has a {unicodedata.name(stray[0], 'control').lower()}. Type it again."
    return ""
