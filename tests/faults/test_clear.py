"""Faust 0.11 writes nothing to the changelog for `clear()`, so a recovery brings values back."""

import faust
import pytest

from tests.capture.masks import addresses
from tests.support.waiting import wait_until

COMES_BACK = faust.__version__.startswith("0.11.")


@pytest.mark.parametrize("sets", ["", "1"], ids=["table", "set"])
def test_a_cleared_value_is_followed_into_a_run_that_the_journal_lacks(rig, counting, sets):
    app = counting(rig)
    worker = app.worker(app="cleared", env={"TEST_SETS": sets})
    app.feed(1, "a")
    [cleared] = app.feed(1, "!")
    assert app.why(cleared)["status"] == "complete"
    if sets:
        assert app.sources.sent[1] in addresses(app.client.why(table="masks", key="a"))
        assert addresses(app.why(app.feed(1, "a")[0])) == {app.sources.sent[2]}
    wait_until(lambda: rig.committed(app.source) == len(app.sources.sent))
    worker.stop()

    app.rig.refuse_journal(True)
    worker.start()
    [unjournaled] = app.feed(1, "a")
    assert unjournaled.json["mask"] & 1 == COMES_BACK
    wait_until(lambda: rig.committed(app.source) == len(app.sources.sent))
    worker.kill()
    app.rig.refuse_journal(False)
    worker.start()
    app.wait_for_takeover("closed", "live")
    app.feed(1, "a")

    affected = addresses(app.impact(app.sources.sent[0]))
    assert unjournaled.address in affected or not COMES_BACK
