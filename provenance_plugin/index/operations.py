"""Some of a run's operations, with each kind's columns under their own names."""

from provenance_plugin.formats import ops
from provenance_plugin.index.rows import Ints, Mask, Rows


class Operations:
    """Every kind has `step`, `seq`, `code`, and `port`: that of the step's trigger, or -1."""

    __slots__ = ("_rows", "code", "port", "seq", "step")

    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        self.step, self.seq, self.code, self.port = rows.step, rows.seq, rows.code, rows.port

    def __len__(self) -> int:
        return len(self.seq)

    def __getitem__(self, which: Mask | Ints | slice) -> "Operations":
        return Operations(self._rows[which])

    def in_order(self) -> "Operations":
        return Operations(self._rows.sorted_by("seq"))

    @property
    def begins(self) -> Rows:
        """As `inputs`, for triggers alone."""
        return self._named(self.code & ops.KIND == ops.BEGIN, "port", "offset")

    @property
    def inputs(self) -> Rows:
        """With `offset`. Here `port` is the input's own."""
        return self._named(self.code & ops.KIND <= ops.INPUT, "port", "offset")

    @property
    def cells(self) -> Rows:
        """With `shard` and `cell`."""
        return self._named(self.code & ops.KIND == ops.CELL, "shard", "cell")

    @property
    def scans(self) -> Rows:
        """With `shard` and `size`."""
        return self._named(self.code & ops.KIND == ops.SCAN, "shard", "size")

    @property
    def calls(self) -> Rows:
        """With `endpoint`, and `cell`, which stands for the target."""
        return self._named(self.code & ops.KIND == ops.CALL, "endpoint", "cell")

    @property
    def returns(self) -> Rows:
        """With `count` and `first`, which say what operations the call had."""
        return self._named(self.code & ops.KIND == ops.RETURN, "count", "first")

    @property
    def marks(self) -> Rows:
        """With `label` and `value`."""
        return self._named(self.code & ops.KIND == ops.MARK, "label", "value")

    @property
    def sends(self) -> Rows:
        """With `topic`, `checksum`, and `element`: the trigger's that the agent was on, or -1."""
        rows = self._named(self.code & ops.KIND == ops.SEND, "topic", "checksum")
        detail = rows.checksum
        return Rows(
            **rows.columns | {"checksum": detail & 0xFFFFFFFF, "element": (detail >> 32) - 1}
        )

    def _named(self, which: Mask, a: str, b: str) -> Rows:
        columns = dict(self._rows[which].columns)
        columns[a], columns[b] = columns.pop("a"), columns.pop("b")
        return Rows(**columns)
