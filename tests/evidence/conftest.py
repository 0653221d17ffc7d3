import os
import sqlite3
from contextlib import closing, contextmanager
from types import SimpleNamespace

import pytest

from provenance_plugin.archive.bucket import Bucket
from tests.support.cluster import Message
from tests.support.s3_server import S3Server
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """A folder, or with TEST_ARCHIVE=s3 a real S3 server. It takes nothing while it is `away`."""
    folder = tmp_path_factory.mktemp("archive")
    if os.environ.get("TEST_ARCHIVE") != "s3":

        @contextmanager
        def away():
            (store := folder / "store").rename(folder / "elsewhere")
            store.write_text("not a folder")
            yield
            store.unlink()
            (folder / "elsewhere").rename(store)

        url = (folder / "store").as_uri()
        yield SimpleNamespace(url=url, env={}, away=away, bucket=Bucket(url))
        return
    with S3Server(folder) as server, pytest.MonkeyPatch.context() as patch:

        @contextmanager
        def away():
            server.kill()
            yield
            server.start()

        for name, value in server.env().items():
            patch.setenv(name, value)
        yield SimpleNamespace(
            url=server.url, env=server.env(), away=away, bucket=Bucket(server.url)
        )


@pytest.fixture(scope="module")
def shop(module_rig, archive):
    rig = module_rig
    orders, alerts, numbers, pairs = rig.topics("orders", "alerts", "numbers", "pairs")
    with closing(sqlite3.connect(rates := rig.folder / "rates.db")) as db, db:
        db.execute("CREATE TABLE rates AS SELECT 'eur' AS name, 3 AS rate")
    rig.env |= archive.env | {"RATES": str(rates), "FAUST_PROVENANCE_CALLS": "values"}

    def order(user, amount, **more):
        """Gives the address of its alert."""
        count = rig.kafka.ends(alerts)[0]
        rig.kafka.produce(orders, [Message({"amount": amount, "in": "eur", **more}, user.encode())])
        return wait_until(lambda: rig.kafka.ends(alerts)[0] > count) and f"{alerts}:0:{count}"

    rig.wait_for_workers("app", worker := rig.worker("tests.evidence.app"))
    return SimpleNamespace(
        rig=rig,
        orders=orders,
        alerts=alerts,
        numbers=numbers,
        pairs=pairs,
        order=order,
        worker=worker,
    )
