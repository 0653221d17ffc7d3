import re

import pytest

from tests.replay.support import PATIENT
from tests.support.rig import run_cli


@pytest.mark.parametrize("example", ["river", "ecg"])
def test_a_demo_discards_replays_and_prints_the_bytes_kept(broker, example):
    result = run_cli("demo", example, "--discard", "--broker", broker, env=PATIENT, timeout=380)
    print(result.out)
    assert result.status == 0, result.err
    assert "Discarded every record" in result.out
    assert "Gap" not in result.out
    assert " is verified. " in result.out
    assert re.search(r"\n[1-9]\d* outputs? would change", result.out)
    rows = re.findall(
        r"^(inner topics|snapshots|bytes kept) +([\d,]+) +([\d,]+)$", result.out, re.M
    )
    inner, snapshots, kept = ([int(n.replace(",", "")) for n in row[1:]] for row in rows)
    assert inner[0] > inner[1] == 0 == snapshots[0] < snapshots[1]
    assert kept[0] - kept[1] == inner[0] - snapshots[1]
