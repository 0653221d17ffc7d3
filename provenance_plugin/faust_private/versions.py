"""Which versions of Faust and aiokafka the hooks are known to fit."""

import aiokafka
import faust
from packaging.specifiers import SpecifierSet

from provenance_plugin.errors import ProvenanceError

# pyproject.toml allows the same, but cannot say which aiokafka goes with which Faust.
FAUST = ">=0.11.3,!=0.14.*,<0.16"
AIOKAFKA = ">=0.10,<0.15"
# With a later aiokafka, Faust 0.11 cannot make a topic, nor ask whether it may send headers.
_EARLY_FAUST, _EARLY_AIOKAFKA = "<0.12", ">=0.10,<0.13"


def mismatch() -> str | None:
    """What is wrong with the installed pair, and the remedy."""
    has_faust, has_aiokafka = faust.__version__, aiokafka.__version__
    if not _within(has_faust, FAUST):
        return (
            f"faust-streaming {has_faust} is not supported. Upgrade faust-provenance, or run: "
            f"pip install 'faust-streaming{FAUST}' 'aiokafka{AIOKAFKA}'"
        )
    needed = _EARLY_AIOKAFKA if _within(has_faust, _EARLY_FAUST) else AIOKAFKA
    if not _within(has_aiokafka, needed):
        return (
            f"faust-streaming {has_faust} is not supported with aiokafka {has_aiokafka}. "
            f"Run: pip install 'aiokafka{needed}'"
        )
    return None


def require_supported() -> None:
    if problem := mismatch():
        raise ProvenanceError(problem)


def _within(version: str, specifiers: str) -> bool:
    try:
        return SpecifierSet(specifiers).contains(version, prereleases=True)
    except ValueError:
        return False  # an older `packaging` raises for what is no version
