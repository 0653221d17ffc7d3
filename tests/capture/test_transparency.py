"""The app comes first: capture changes nothing that it does."""

import subprocess
import sys
import time

from provenance_plugin.formats.stamp import HEADER
from tests.support.cluster import Message
from tests.support.data import CHECKOUT
from tests.support.rig import Rig


def test_records_are_the_same_with_capture_on_and_off(broker, tmp_path):
    now_ms = int(time.time()) * 1000
    inputs = [
        Message(
            n,
            f"k{n % 5}".encode(),
            [("trace", b"\xff%d" % n)] * (n % 3),
            timestamp_ms=now_ms + n * 1000,
        )
        for n in range(30)
    ]
    with Rig(broker, tmp_path) as plain, Rig(broker, tmp_path) as captured:
        seen = {}
        for rig in (plain, captured):
            rig.kafka.produce(rig.topics("in", "middle", "out", partitions=2)[0], inputs)
            rig.worker("tests.capture.apps.transparent", capture=rig is captured, wait=False)
        for rig in (plain, captured):
            counts = {"middle": 120, "out": 120, "app-counts-changelog": 30}
            seen[rig] = [
                r for name, n in counts.items() for r in rig.kafka.read(rig.named(name), n)
            ]
        assert plain.kafka.ends(plain.named("journal")) == {}

    def visible(record):
        headers = [header for header in record.headers if header[0] != HEADER]
        timestamp = None if "changelog" in record.topic else record.timestamp_ms
        return record.partition, record.offset, record.key, record.value, timestamp, headers

    assert list(map(visible, seen[captured])) == list(map(visible, seen[plain]))
    for rig, stamps in ((plain, 0), (captured, 1)):
        assert {sum(name == HEADER for name, _ in r.headers) for r in seen[rig]} == {stamps}


def python(code, **env):
    done = subprocess.run(
        [sys.executable, "-c", code],
        env=env,
        cwd=CHECKOUT,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    return done


MAKE_APPS = """
import sys, faust
original = faust.Table.__getitem__
{}
apps = [faust.App(name, broker="kafka://never-started.invalid:1") for name in "ab"]
loaded = sorted(m for m in sys.modules if "provenance" in m or m == "numpy")
print(original is faust.Table.__getitem__, *loaded)
"""


def test_with_the_variable_unset_only_the_entry_point_is_imported():
    assert python(MAKE_APPS.format("")).stdout == "True provenance_plugin provenance_plugin.fixup\n"


def test_the_variable_set_to_0_overrides_the_code():
    code = MAKE_APPS.format("from provenance_plugin import Provenance")
    code += "Provenance(apps[0]); print(original is faust.Table.__getitem__)"
    assert python(code, FAUST_PROVENANCE="0").stdout.endswith("True\n")
    assert python(code).stdout.endswith("False\n")


def test_an_unsupported_faust_turns_capture_off_with_one_warning():
    done = python(MAKE_APPS.format("faust.__version__ = '0.99.0'"), FAUST_PROVENANCE="1")
    assert done.stdout.startswith("True")
    assert done.stderr.count("Provenance capture is off") == 1
    assert "0.99.0" in done.stderr
