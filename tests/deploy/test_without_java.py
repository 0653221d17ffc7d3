"""The demo on a machine with no Java, where librdkafka's in-process cluster stands in."""

import pytest

from tests.support.processes import Family
from tests.support.rig import run_cli


@pytest.fixture
def no_java(tmp_path):
    return {"PATH": str(tmp_path), "JAVA_HOME": "", "TMPDIR": str(tmp_path)}


def test_the_river_demo_runs_and_says_on_what(no_java, tmp_path):
    family = Family()
    result = run_cli("demo", "river", env=no_java | family.env, timeout=380)
    assert (result.status, result.err) == (0, "")
    assert result.out.startswith("Found no Java 17, so using librdkafka's in-process cluster")
    assert "Complete and exact: 288 source records on 3 topics" in result.out
    assert "fluctuation:0:4" in result.out.partition("$ faust-provenance impact")[2]
    assert (family.alive(), list(tmp_path.iterdir())) == ([], [])


def test_without_the_extra_it_names_both_remedies(no_java, tmp_path):
    (tmp_path / "confluent_kafka.py").write_text("raise ImportError")
    result = run_cli("demo", "river", env=no_java | {"PYTHONPATH": str(tmp_path)})
    assert result.status == 1
    assert "needs Java 17" in result.err and "pip install '.[nojava]'" in result.err
