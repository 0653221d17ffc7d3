"""Which topics' keys and values answers may show.

Whoever reads the answers topic reads with the provenance agent's rights, so the operator chooses.
"""

from fnmatch import fnmatchcase
from typing import Any

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats.records import Record
from provenance_plugin.formats.values import MAX_VALUE_BYTES, plain_value
from provenance_plugin.typed.decoder import Decoder

_SCHEMA_HEADER = "__value_schema_id"


class Disclosure:
    def __init__(self, patterns: str) -> None:
        """`patterns` is "all", "none", or topic names with commas between and * as a wildcard."""
        words = [word.strip() for word in patterns.split(",") if word.strip()]
        self.shows_all = words == ["all"]
        self._patterns = ["*"] if self.shows_all else [] if words == ["none"] else words
        self.decoder = Decoder()

    def shows(self, topic: str) -> bool:
        return any(fnmatchcase(topic, pattern) for pattern in self._patterns)

    def require(self, topic: str) -> None:
        if not self.shows(topic):
            raise ProvenanceError(
                f"This provenance agent withholds the keys and values of {topic}. "
                "Its operator can allow them with --values."
            )

    def present(self, record: Record) -> dict[str, Any]:
        if not self.shows(record.topic):
            return {"withheld": True}
        return {"key": plain_value(record.key), "value": self._value(record)}

    def _value(self, record: Record) -> Any:
        data = record.value or b""
        is_avro = data[:1] == b"\0" or any(name == _SCHEMA_HEADER for name, _ in record.headers)
        if is_avro and len(data) <= MAX_VALUE_BYTES:
            try:
                return self.decoder.decode(data, record.headers)
            except ProvenanceError:
                pass  # not Avro after all, or no registry: the bytes are shown as they are
        return plain_value(record.value)
