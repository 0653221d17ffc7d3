import re

import pytest

from provenance_plugin.demo import ecg, patients
from provenance_plugin.errors import ProvenanceError
from tests.support.rig import run_cli


def test_the_demo_explains_an_alert_and_withdraws_some(broker):
    result = run_cli("demo", "ecg", "--broker", broker, timeout=380)
    assert result.status == 0, result.err
    assert "not a medical device" in result.out
    assert result.out.count("Complete and exact") == 2
    assert re.search(
        r"For patient bed-2:\n +9 beats, .*\n +3 pressure readings: .*58/31", result.out
    )
    assert re.search(r"samples, from \S+ecg:0:\d+#\d+ to \S+ecg:0:\d+#\d+", result.out)
    count, listed = re.search(r"Withdraw (\d+) alerts of 14:\n(.*)", result.out, re.S).groups()
    assert 1 < int(count) == len(listed.splitlines()) == listed.count("lowest systolic 58") < 14


def test_a_wrong_path_is_refused_before_anything_starts(tmp_path):
    result = run_cli("demo", "ecg", "--data", tmp_path / "100")
    assert (result.status, result.out) == (1, "")
    assert "is not a WFDB record" in result.err


def test_signals_that_raise_no_alert_are_refused():
    with pytest.raises(ProvenanceError, match="raise no alert"):
        ecg.plan(patients.synthetic()[:1])
