"""The simulator's oracle judges answers that come from Parquet files and a tail."""

import itertools

from tests.archive.histories import ArchiveExaminer
from tests.simulator import explore


def test_no_answer_from_an_archive_is_wrong(tmp_path, monkeypatch):
    folders = (tmp_path / str(number) for number in itertools.count())
    monkeypatch.setattr(explore, "Examiner", lambda world: ArchiveExaminer(world, next(folders)))
    tally = explore.explore(range(24))
    tally.merge(explore.explore(range(8), has_calls=True))
    assert not tally.failed, f"{tally}\n\n{min(tally.reports.values(), key=len)}"
    assert tally.share("calm", "impact", True, grades=["exact", "complete"]) == 1
    assert len(list(tmp_path.glob("*/archive/lineage/v1/index/checkpoint.json.gz"))) > 10
    assert len(list(tmp_path.glob("*/archive/lineage/v1/rows/j1/1/*/steps.parquet"))) > 10
