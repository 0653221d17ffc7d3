"""How an adapter ends a replay that it cannot go on with."""

from typing import NoReturn

from provenance_plugin.calls.adapter import Adapter, Request
from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats.calls import ANY_TARGET


def not_recorded(adapter: Adapter, what: str, targets: tuple[str, ...] = ()) -> NoReturn:
    """Asks for a reply that no worker records, so that the listener names the gap."""
    request = Request(reads=targets or (ANY_TARGET,), rest=("never recorded", what))
    if call := adapter.begin(lambda: request):
        call.replay()
    raise ProvenanceError(f"A replay cannot give {what} of {adapter.library}.")
