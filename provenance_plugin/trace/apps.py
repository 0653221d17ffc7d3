"""What an app's topologies say, taken together, of who reads, writes and shares what."""

from collections.abc import Iterable
from functools import cached_property

from provenance_plugin.formats import ops
from provenance_plugin.formats.topology import PE, Table, Topology
from provenance_plugin.index.reader import IndexReader


class AppShape:
    """Of every run of an app, or of one: each PE has all that any of its versions has."""

    def __init__(self, index: IndexReader, app: str, topologies: Iterable[Topology | None]) -> None:
        self._index, self.app = index, app
        known = [topology for topology in topologies if topology]
        self.pes: list[PE] = list(dict.fromkeys(_shared(topology.pes for topology in known)))
        self.tables: set[Table] = {table for topology in known for table in topology.tables}
        self._linked: dict[frozenset[str], list[PE]] = {}

    def readers(self, topic: str) -> set[str]:
        return {pe.name for pe in self.pes if topic in pe.inputs}

    def users(self, table: str) -> set[str]:
        if table == ops.VARIABLES:
            return {pe.name for pe in self.pes if pe.variables}
        return {pe.name for pe in self.pes if table in (*pe.tables, *pe.inputs)}

    def linked(self, names: set[str]) -> list[PE]:
        """These PEs, and all to which they can pass anything within a worker."""
        if (key := frozenset(names)) not in self._linked:
            self._linked[key] = self._link(names)
        return self._linked[key]

    def _link(self, names: set[str]) -> list[PE]:
        found = [pe for pe in self.pes if pe.name in names]
        if not names or not names <= {pe.name for pe in found}:
            return self.pes
        rest = [pe for pe in self.pes if pe.name not in names]
        for pe in found:
            if pe.hands_off or not pe.is_fully_listed:
                return self.pes
            joined = {other.name for other in rest if other.state & pe.state}
            found += [other for other in rest if other.name in joined]
            rest = [other for other in rest if other.name not in joined]
        return found

    def outputs(self, pes: list[PE]) -> set[str]:
        listed = {topic for pe in pes for topic in pe.outputs}
        # What no PE lists, such as the topic of a reply, may be any PE's.
        unlisted = self._written - {topic for pe in self.pes for topic in pe.outputs}
        return (
            listed | unlisted
            if pes and all(pe.is_fully_listed for pe in pes)
            else listed | self._written
        )

    def state_of(self, pes: list[PE]) -> set[str]:
        """Their tables, and the one that stands for variables."""
        if not pes or not all(pe.is_fully_listed for pe in pes):
            return {ops.VARIABLES, *(table.name for table in self.tables)}
        variables = {ops.VARIABLES} if any(pe.variables for pe in pes) else set()
        return {table for pe in pes for table in pe.tables} | variables

    def is_global(self, name: str) -> bool:
        return any(table.name == name and table.is_global for table in self.tables)

    def uses_partitioner(self, name: str) -> bool:
        return any(table.name == name and table.uses_partitioner for table in self.tables)

    def changelogs(self, names: set[str]) -> set[str]:
        return {table.changelog for table in self.tables if table.name in names}

    @cached_property
    def _written(self) -> set[str]:
        return {topic for app, topic in list(self._index.catalog.writers.names) if app == self.app}


def _shared(lists: Iterable[tuple[PE, ...]]) -> Iterable[PE]:
    """Most runs have the same PEs, and to compare them is quicker than to hash them."""
    seen: list[tuple[PE, ...]] = []
    for pes in lists:
        if pes not in seen:
            seen.append(pes)
            yield from pes
