"""One app writes a table that another reads, and the writer's journal is late, and then lost."""

import sqlite3
from contextlib import closing

from provenance_plugin import Client
from tests.capture.masks import Sources, addresses, gap_kinds
from tests.support.waiting import wait_until


def test_a_writer_that_the_journal_lacks_shows_in_both_directions(rig):
    rates, orders, out = rig.topics("rates", "orders", "out")
    rig.env["TEST_DB"] = str(rig.folder / "rates.db")
    with closing(sqlite3.connect(rig.env["TEST_DB"], timeout=60)) as db:
        db.execute("CREATE TABLE rates (mask)")
        writer, reader = (
            rig.worker("tests.calls.apps.rates", env={"TEST_APP": name}, wait=False)
            for name in ("app", "reader")
        )
        for program in (rig.serve(wait=False), writer, reader):
            program.wait_ready()
        sources = Sources(rig)

        def load(count):
            [rate] = sources.send(rates, 1)
            wait_until(lambda: db.execute("SELECT count(*) FROM rates").fetchone() == (count,))
            return rate

        def order(count):
            sources.send(orders, 1)
            return rig.kafka.read(out, count)[-1]

        with Client(rig.broker, prefix=rig.name, timeout=60) as client:
            first, early = load(1), order(1)
            answer = client.why(early.address)
            assert (answer["status"], addresses(answer)) == ("complete", sources.causes(early))
            assert first in sources.causes(early)

            rig.refuse_journal(True)
            wait_until(lambda: "cannot write" in writer.output())
            lost = load(2)
            writer.kill()
            rig.refuse_journal(False)
            late = order(2)
            assert lost in sources.causes(late)

            def asked():
                answer = client.ask({"kind": "why", "record": str(late.address), "timeout": 0})
                return answer if answer.get("external") else None

            # Until another worker takes over, nothing says that the writer is dead.
            [gap] = wait_until(asked)["gaps"]
            assert gap["kind"] in ("late", "lost_tail")
            assert client.impact(lost)["pending"] or gap_kinds(client.impact(lost))

            writer.start()
            wait_until(lambda: gap_kinds(asked()) == {"lost_tail"})
            for answer in (asked(), client.impact(lost)):
                assert answer["status"] == "partial"
                assert ("lost_tail", "sqlite") in {
                    (g["kind"], g.get("system")) for g in answer["gaps"]
                }
            assert client.why(early.address)["status"] == "complete"
