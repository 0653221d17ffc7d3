"""Finds the step that `reference()` named."""

from provenance_plugin.formats.address import Address, is_channel, referenced_run
from provenance_plugin.index.rows import Rows, ints
from provenance_plugin.index.runs import Run
from provenance_plugin.trace import notes
from provenance_plugin.trace.context import NotYetError
from provenance_plugin.trace.lineage import Lineage


def find_step(lineage: Lineage, address: Address) -> tuple[Run, Rows] | None:
    """Its run and its BEGIN. None, and a gap, if the journal has lost it."""
    index, number, step = lineage.index, referenced_run(address) or 0, address.offset
    if (run := index.runs.get(number)) is None:
        raise NotYetError(
            f"The journal holds nothing of the worker that gave the reference {address}. It has "
            "expired or was never written, or the reference is mistyped."
        )
    if len(begin := index.steps(run, ints([step])).begins):
        return run, begin
    if step >= run.next_seq and index.is_live(run, lineage.now_ms):
        raise NotYetError(f"The step {address} is not in the journal yet. Ask again soon.")
    holes = [*run.missing, *index.holes(run, lineage.now_ms)]
    if not any(hole.first <= step < hole.end for hole in holes):
        raise NotYetError(f"{address} names no step. Check that it was copied whole.")
    notes.absent_operation(lineage, number, step)
    return None


def trigger_of(lineage: Lineage, begin: Rows) -> Address:
    """`impact` follows records, so it starts from the step's."""
    port = lineage.index.catalog.ports[int(begin.port[0])]
    if port.log < 0:
        raise NotYetError(
            f"No record began this step of {port.pe}. Ask for the impact of what it sent.", "error"
        )
    topic, _, partition = lineage.index.catalog.logs[port.log]
    address = Address(topic, partition, int(begin.offset[0]))
    if not (is_channel(topic) or lineage.context.extent(port.log)):
        raise NotYetError(f"{topic} has been deleted since this step.", "error")
    lineage.warn(f"This is the impact of {address}, the record that began the step.")
    return address
