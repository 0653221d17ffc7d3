from provenance_plugin.index.runs import StoreSession
from provenance_plugin.trace.folders import inheritance


def test_a_write_ahead_log_still_counts_when_its_reader_dies_without_writing():
    writer = StoreSession(1, 0, 9, "folder", opened_at=0, closed_at=5)
    # It finds one write that the journal lacks, and by opening the folder empties the log.
    reader = StoreSession(2, 0, 0, "folder", 6, 6, logged_after=0, logged=((11, 4), (22, 6)))
    successor = StoreSession(3, 0, None, "folder", opened_at=6, logged_after=6)
    assert inheritance(None, 0, successor, [writer, successor]).unexplained is None
    found = inheritance(None, 0, successor, [writer, reader, successor])
    assert (found.writer, found.unexplained.tolist()) == (writer, [22])
