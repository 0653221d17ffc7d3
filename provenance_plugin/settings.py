"""Settings from FAUST_PROVENANCE_* variables, and the names of the product's topics."""

import math
import os
from dataclasses import dataclass

from provenance_plugin.errors import ProvenanceError, quoted
from provenance_plugin.formats.address import TOPIC_NAME
from provenance_plugin.formats.calls import MODES, NAMES, OFF


def variable(name: str) -> str:
    return f"FAUST_PROVENANCE_{name}"


def text_setting(name: str, default: str = "") -> str:
    return os.environ.get(variable(name), "").strip() or default


def switched_off(full_name: str) -> bool:
    return os.environ.get(full_name, "").strip().lower() in ("0", "false", "no", "off")


def number_setting(name: str, default: float, minimum: float = 0) -> float:
    text = text_setting(name)
    try:
        number = float(text) if text else default
    except ValueError:
        number = math.nan
    if not minimum <= number < math.inf:
        raise ProvenanceError(
            f"{variable(name)} is {quoted(text)}. Set it to a number of at least {minimum:g}, "
            f"or unset it for the default of {default:g}."
        )
    return number


def snapshots_every_table() -> bool:
    text = text_setting("SNAPSHOTS").lower()
    if text and text not in ("1", "true", "yes", "on") and not switched_off(variable("SNAPSHOTS")):
        raise ProvenanceError(f"{variable('SNAPSHOTS')} is {quoted(text)}. Set it to on or off.")
    return bool(text) and not switched_off(variable("SNAPSHOTS"))


def calls_mode() -> str:
    mode = OFF if switched_off(variable("CALLS")) else text_setting("CALLS", NAMES).lower()
    if mode not in MODES:
        raise ProvenanceError(
            f"{variable('CALLS')} is {quoted(mode)}. Set it to names, values or off."
        )
    return mode


def archive_days() -> float:
    """For how long the archive keeps a step after it was journaled."""
    return number_setting("ARCHIVE_DAYS", 400, 0.00001)


def archive_seconds() -> float:
    """How often each partition of the journal adds a part to the archive."""
    return number_setting("ARCHIVE_SECONDS", 30, 0.1)


@dataclass(frozen=True)
class Topics:
    prefix: str

    @classmethod
    def named(cls, prefix: str | None = None) -> "Topics":
        prefix = prefix or text_setting("PREFIX", "provenance")
        if not TOPIC_NAME.fullmatch(f"{prefix}-snapshots"):
            raise ProvenanceError(
                f"The prefix {quoted(prefix)} cannot begin a topic's name. "
                "Use letters, digits, '.', '_' and '-'."
            )
        return cls(prefix)

    @property
    def journal(self) -> str:
        return f"{self.prefix}-journal"

    @property
    def snapshots(self) -> str:
        return f"{self.prefix}-snapshots"

    @property
    def calls(self) -> str:
        return f"{self.prefix}-calls"

    @property
    def queries(self) -> str:
        return f"{self.prefix}-queries"

    @property
    def answers(self) -> str:
        return f"{self.prefix}-answers"

    @property
    def group(self) -> str:
        """The consumer group that the service's replicas share."""
        return f"{self.prefix}-agent"

    @property
    def archive_group(self) -> str:
        """The one in which they share out the journal's partitions, if it has several."""
        return f"{self.prefix}-archive"
