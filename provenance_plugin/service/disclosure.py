"""Which topics' keys and values answers may show.

Whoever reads the answers topic reads with the service's rights, so the operator chooses.
"""

from fnmatch import fnmatchcase
from typing import Any

from provenance_plugin import memory
from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats.records import Record
from provenance_plugin.formats.values import MAX_VALUE_BYTES
from provenance_plugin.typed.decoder import Decoder
from provenance_plugin.typed.showing import shown_key, shown_value

_SHOWN_BYTES = 800
DECODED_TIMES = 12  # a value's size as objects, and again as JSON, against its size in Kafka


class Disclosure:
    def __init__(self, patterns: str, decoder: Decoder | None = None) -> None:
        """`patterns` is "all", "none", or topic names with commas between and * as a wildcard."""
        words = [word.strip() for word in patterns.split(",") if word.strip()]
        self.shows_all = words == ["all"]
        self._patterns = ["*"] if self.shows_all else [] if words == ["none"] else words
        self.decoder = decoder or Decoder()

    def shows(self, topic: str) -> bool:
        return any(fnmatchcase(topic, pattern) for pattern in self._patterns)

    def require(self, topic: str) -> None:
        if not self.shows(topic):
            raise ProvenanceError(
                f"The service withholds the keys and values of {topic}. "
                "Its operator can allow them with --values."
            )

    def present(self, record: Record) -> dict[str, Any]:
        if not self.shows(record.topic):
            return {"withheld": True}
        sizes = (len(data or b"") for data in (record.key, record.value))
        memory.keep(_SHOWN_BYTES + DECODED_TIMES * sum(min(n, MAX_VALUE_BYTES) for n in sizes))
        return {"key": shown_key(self.decoder, record), "value": shown_value(self.decoder, record)}
