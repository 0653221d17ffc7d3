"""Proactive conversion: reading ruled topics as the journal reaches them, not when asked."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from provenance_plugin.core.declared.outputs import Rulings
from provenance_plugin.core.declared.reader import Conversion, Reader
from provenance_plugin.core.index.rows import NEVER
from provenance_plugin.core.index.view import View
from provenance_plugin.core.records import Records
from provenance_plugin.core.trace.lineage import Lineage


def convert_ahead(
    conversion: Conversion, view: View, records: Records, may_go_on: Callable[[], bool]
) -> bool:
    """Digests each full block that a rule may ask about. False if it was told to stop first.

    It makes what a query would have made, so the answers are the same.
    """
    rulings = Rulings(replace(conversion, limit=NEVER), Lineage(view, 0), records)
    for reader, journaled in _readers(rulings):
        while reader.digest_next(journaled):
            if not may_go_on():
                return False
    return True


def _readers(rulings: Rulings) -> Iterator[tuple[Reader, range]]:
    view = rulings.view
    streams = list(enumerate(view.catalog.streams.names[:]))
    for run in view.runs.values():
        deployment = rulings.deployment(run)
        for port in (port for ports in deployment.ports.values() for port in ports):
            pe = deployment.topology.pe(port.pe)
            for number, stream in streams:
                if stream.topic == port.topic and port.reads_records:
                    reader = rulings.shelf.reader(number, port.binding, port.clocks)
                    yield reader, reader.journaled("inputs")
                if pe and stream.topic in pe.outputs and port.output_clocks:
                    reader = rulings.shelf.reader(number, None, port.output_clocks)
                    yield reader, reader.journaled("outputs")
