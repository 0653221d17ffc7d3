"""Proactive conversion: reading ruled topics as the journal reaches them, not when asked."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from provenance_plugin.formats.records import Records
from provenance_plugin.index.reader import IndexReader
from provenance_plugin.index.rows import NEVER
from provenance_plugin.rules.apply.outputs import RuleContext
from provenance_plugin.rules.apply.reader import Conversion, Reader
from provenance_plugin.trace.context import TraceContext
from provenance_plugin.trace.lineage import Lineage


def convert_ahead(
    conversion: Conversion, index: IndexReader, records: Records, may_go_on: Callable[[], bool]
) -> bool:
    """Digests each full block that a rule may ask about. False if it was told to stop first.

    It makes what a query would have made, so the answers are the same.
    """
    context = RuleContext(
        replace(conversion, limit=NEVER), Lineage(TraceContext(index, records, 0))
    )
    for reader, journaled in _readers(context):
        while reader.digest_next(journaled):
            if not may_go_on():
                return False
    return True


def _readers(context: RuleContext) -> Iterator[tuple[Reader, range]]:
    index = context.index
    logs = list(enumerate(index.catalog.logs.names[:]))
    for run in index.runs.values():
        run_rules = context.run_rules(run)
        for ruled in (
            ruled for ruled_inputs in run_rules.ruled_inputs.values() for ruled in ruled_inputs
        ):
            pe = run_rules.topology.pe(ruled.pe)
            for number, log in logs:
                if log.topic == ruled.topic and ruled.reads_records:
                    reader = context.readers.reader(number, ruled.binding, ruled.clocks)
                    yield reader, reader.inputs
                if pe and log.topic in pe.outputs and ruled.output_clocks:
                    reader = context.readers.reader(number, None, ruled.output_clocks)
                    yield reader, index.sent_range(number)
