"""pymongo on a real server, with a listener in this process."""

import pymongo
import pytest
from pymongo import DeleteOne, InsertOne, UpdateOne

from provenance_plugin.local.process import free_port
from tests.calls.heard import NoReplyError, Recording, Replaying, listening, step
from tests.support.mongo_server import PASSWORD, mongo

NOWHERE = f"mongodb://app:other@127.0.0.1:{free_port()}/shop?replicaSet=rs&tls=true"


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with mongo(tmp_path_factory.mktemp("mongo")) as address:
        yield address


@pytest.fixture
def db(url):
    with pymongo.MongoClient(url) as client:
        client.drop_database("shop")
        yield client.shop


def work(url, **options):
    """Gives what it saw, and apart from that the id that the client made."""
    with pymongo.MongoClient(url, **options) as client:
        db = client.get_default_database()
        client.admin.command("ping")
        db.a.create_index("k", unique=True)
        made = db.a.insert_one({"k": 0}).inserted_id
        db.a.insert_many({"k": k} for k in range(1, 6))
        seen = [db.a.find_one({"_id": made})["k"]]
        changes = [
            InsertOne({"k": 9}),
            UpdateOne({"k": 1}, {"$set": {"v": 1}}),
            DeleteOne({"k": 2}),
        ]
        seen.append(db.a.bulk_write(changes).bulk_api_result)
        seen.append(db.a.find_one_and_update({"k": 3}, {"$inc": {"v": 1}}, {"_id": 0}))
        seen.append(list(db.a.find({}, {"_id": 0}).sort("k").batch_size(2)))
        db.b.with_options(write_concern=pymongo.WriteConcern(w=0)).insert_one({"k": 1})
        with client.start_session() as session:
            seen.append(db.a.count_documents({}, session=session))
        try:
            db.a.insert_one({"k": 0})
        except pymongo.errors.DuplicateKeyError as error:
            seen.append(error.code)
    return seen, made


@pytest.mark.parametrize("options", [{}, {"compressors": "zlib"}])
def test_results_are_the_same_when_recorded_and_when_replayed(url, db, options):
    expected, _ = work(url, **options)
    db.client.drop_database("shop")
    with listening(Recording()) as recording, step():
        seen, made = work(url, **options)
    assert seen == expected
    assert all(call.ends == 1 for call in recording.calls)
    assert set().union(*(call.writes for call in recording.calls)) == {"a", "b"}
    assert set().union(*(call.reads for call in recording.calls)) == {"a"}
    assert recording.calls[-1].users, "The key that was taken told the step what was there"
    assert PASSWORD not in repr([vars(call) for call in recording.calls])
    with listening(Replaying(recording)), step():
        assert work(NOWHERE, **options) == (expected, made)


async def test_the_async_client_is_recorded_and_replayed(url, db):
    async def awaiting(url, order=1):
        async with pymongo.AsyncMongoClient(url) as client:
            await client.shop.a.insert_many([{"k": k} for k in range(3)])
            return await client.shop.a.find().sort("k", order).batch_size(2).to_list()

    with listening(Recording()) as recording, step():
        seen = await awaiting(url)
    assert [document["k"] for document in seen] == [0, 1, 2]
    assert recording.targets() == [(set(), {"a"}), ({"a"}, set()), ({"a"}, set())]
    with listening(Replaying(recording)), step():
        assert await awaiting(NOWHERE) == seen
    with listening(Replaying(recording)), step(), pytest.raises(NoReplyError):
        await awaiting(NOWHERE, -1)


@pytest.mark.parametrize("keeps_replies", [False, True])
def test_a_pipelines_collections_are_found(db, keeps_replies):
    db.a.insert_many([{"k": k} for k in range(3)])
    inner = {"$lookup": {"from": "c", "pipeline": [{"$unionWith": "d"}], "as": "j"}}
    with listening(Recording(keeps_replies)) as recording, step():
        assert len(list(db.a.aggregate([{"$unionWith": {"coll": "b"}}, inner], batchSize=2))) == 3
        db.a.aggregate([{"$out": "e"}])
        db.a.aggregate([{"$merge": {"into": {"db": "shop", "coll": "f"}}}])
        db.f.rename("g")
        db.command("createUser", f"user{keeps_replies}", pwd="hunter2", roles=[])
        db.command("dbStats")
    assert recording.targets() == [
        *[(set("abcd"), set())] * 2,
        ({"a"}, {"e"}),
        ({"a"}, {"f"}),
        ({"f"}, {"f", "g"}),
        ({"*"}, {"*"}),
    ]
    assert "hunter2" not in repr([vars(call) for call in recording.calls])
