"""The archive's objects, in a folder and on S3, with no Kafka."""

import base64
import json
import random
import signal
import subprocess
import sys
import time

import duckdb
import pytest

from provenance_plugin.archive.bucket import Bucket
from provenance_plugin.archive.cache import DiskCache
from provenance_plugin.archive.checkpoints import CHECKPOINT, FOLDER, Checkpoints
from provenance_plugin.archive.following import Damage
from provenance_plugin.archive.writing import ChainWriter
from provenance_plugin.errors import ArchiveError, FormatError, ProvenanceError
from tests.archive.counter import BATCH_MS, CHAIN, START_MS, STEPS, Counter
from tests.archive.histories import Replica, bucket_in, write_part
from tests.index.small import supporting_parts
from tests.support.data import CHECKOUT
from tests.test_manual import blocks

EXACT = {"exact"}
LATER_MS = int(time.time() * 1000) + 86_400_000


@pytest.fixture(scope="module")
def counter():
    return Counter()


@pytest.fixture(params=["folder", "s3"])
def bucket(request, tmp_path, name, monkeypatch):
    if request.param == "folder":
        return bucket_in(tmp_path)
    server = request.getfixturevalue("s3")
    for variable, value in server.env().items():
        monkeypatch.setenv(variable, value)
    return Bucket(f"{server.url}/{name}")


@pytest.fixture
def replica(bucket, tmp_path_factory):
    return lambda **options: Replica(bucket, tmp_path_factory.mktemp("replica"), **options).look()


def parts_with_rows(bucket):
    folders = {file.name.split("/")[-2] for file in bucket.list(CHAIN.folder("rows"))}
    return sorted(tuple(map(int, folder.split("-"))) for folder in folders)


def test_of_two_writers_one_wins_and_the_others_rows_are_swept_away(counter, bucket, replica):
    first, second = ChainWriter(bucket, CHAIN), ChainWriter(bucket, CHAIN)
    write_part(first, counter.journal[:8])
    write_part(second, counter.journal[:11])
    assert (second.end, second.wrote_last) == (8, False)
    write_part(second, counter.journal[8:])
    write_part(first, counter.journal[8:])
    assert counter.grades(replica().index) == EXACT

    first.tidy(0, 0, True)
    assert parts_with_rows(bucket) == [(0, 8), (0, 11), (8, 24)]  # it might still be at work
    first.tidy(0, LATER_MS, True)
    assert parts_with_rows(bucket) == [(0, 8), (8, 24)]
    assert counter.grades(replica().index) == EXACT


def test_kill_9_in_the_middle_of_an_upload(counter, bucket, replica):
    counter.archive(bucket, 8)
    script = f"""
import os
from provenance_plugin.archive.bucket import Bucket
from tests.archive.counter import *
class Dying(Bucket):
    def put(self, name, data):
        super().put(name, data)
        if name.endswith("cells.parquet"):
            os.kill(os.getpid(), 9)
write_part(ChainWriter(Dying({bucket.url!r}), CHAIN), Counter().journal[8:14])
"""
    assert (
        subprocess.run([sys.executable, "-c", script], cwd=CHECKOUT).returncode == -signal.SIGKILL
    )
    assert (8, 14) in parts_with_rows(bucket)
    follower = replica()
    assert follower.index.reader.progress.positions == {0: 8}
    counter.archive(bucket).tidy(0, LATER_MS, True)
    assert counter.grades(follower.look([CHAIN], everywhere=False).index) == EXACT
    assert parts_with_rows(bucket) == [(n, n + 4) for n in range(0, 24, 4)]


@pytest.mark.parametrize("harm", ["missing", "cut short", "changed"])
def test_a_damaged_file_is_an_error_until_it_is_written_again(counter, bucket, replica, harm):
    writer, name = counter.archive(bucket), f"{CHAIN.rows(8, 12)}/cells.parquet"
    data = bucket.get(name)
    if harm == "missing":
        bucket.delete(name)
    else:
        bucket.put(name, data[:100] if harm == "cut short" else data[:4] + bytes(900) + data[904:])
    follower = replica()
    with pytest.raises(ArchiveError, match=r"cells\.parquet is (missing|damaged)\. If the journal"):
        counter.grades(follower.index)
    assert follower.follower.damage == {Damage(CHAIN, 8, 12, 8)}
    counter.rewrite(writer, 8, 12)
    assert counter.grades(follower.look().index) == EXACT
    assert (follower.follower.damage, follower.reloads) == (set(), 0)


def test_no_changed_byte_gives_a_wrong_answer(counter, tmp_path):
    write_part(ChainWriter(bucket := bucket_in(tmp_path), CHAIN), counter.journal)
    chance, refused = random.Random(1), 0
    for number in range(60):
        name = f"{CHAIN.rows(0, 24)}/{chance.choice(['steps', 'cells', 'inputs'])}.parquet"
        data = bytearray(whole := bucket.get(name))
        data[chance.randrange(len(data))] ^= 1 << chance.randrange(8)
        bucket.put(name, bytes(data))
        try:
            assert (
                counter.grades(Replica(bucket, tmp_path / str(number)).look().index, [130]) == EXACT
            )
        except ArchiveError:
            refused += 1
        bucket.put(name, whole)
    assert refused > 30


@pytest.mark.parametrize("first", [0, 8, 20])
@pytest.mark.parametrize("is_missing", [True, False])
def test_a_lost_manifest_is_a_hole_until_it_is_restored(
    counter, bucket, replica, first, is_missing
):
    counter.archive(bucket)
    earlier, data = replica(), bucket.get(name := CHAIN.manifest(first))
    bucket.delete(name) if is_missing else bucket.put(name, data[:-9])
    follower = replica()
    assert "partial" in counter.grades(follower.index)
    assert (Damage(CHAIN, first, first + 4) in follower.follower.damage) == (first < 20)
    assert counter.grades(earlier.look().index) == EXACT
    ChainWriter(bucket, CHAIN).tidy(0, LATER_MS, True) if first else None
    bucket.put(name, data)
    assert counter.grades(follower.look().index) == EXACT


def test_a_damaged_last_manifest_is_written_over(counter, bucket, replica):
    counter.archive(bucket, 12)
    follower = replica()
    bucket.put(CHAIN.manifest(8), b"junk")
    write_part(ChainWriter(bucket, CHAIN), counter.journal[8:])
    assert counter.grades(follower.look().index) == counter.grades(replica().index) == EXACT


def test_small_parts_are_joined_wherever_a_replica_stands(counter, bucket, replica):
    counter.archive(bucket, 8)
    midway, left_behind = replica(), replica()
    writer = counter.archive(bucket)
    level = replica()
    (small,) = writer.small_parts(0)
    assert small[:3] == (0, 24, 0)
    counter.rewrite(writer, 0, 24)
    for follower in (level.look(), midway.look().look()):
        assert (len(follower.index.parts), follower.reloads) == (1, 0)
    writer.tidy(0, LATER_MS, True)
    assert parts_with_rows(bucket) == [(0, 24)]
    assert len(bucket.list(CHAIN.folder("parts"))) == 1
    for follower in (level, midway, left_behind.look(), replica()):
        assert counter.grades(follower.index) == EXACT
        assert follower.index.reader.progress.steps == STEPS
    assert ChainWriter(bucket, CHAIN).end == 24


def test_parts_past_their_retention_are_forgotten_and_deleted(counter, bucket, replica):
    writer, follower = counter.archive(bucket), replica(days=1)
    follower.follower.expire(START_MS + 86_400_000 + 8 * BATCH_MS)
    writer.tidy(START_MS + 8 * BATCH_MS, 0, True)
    assert parts_with_rows(bucket)[0] == (8, 12)
    for index in (follower.index, replica().index):
        answer = counter.grades(index, [STEPS - 1])
        assert ("partial" in answer, index.reader.runs[7].floor) == (True, 320)
        assert index.reader.horizon_ms <= START_MS + 8 * BATCH_MS

    writer.tidy(LATER_MS, 0, True)
    assert (parts_with_rows(bucket), ChainWriter(bucket, CHAIN).end) == ([], 24)


@pytest.fixture
def listed(counter, bucket, replica):
    """A replica with directories of all parts but the last two, and the archive's writer."""
    counter.archive(bucket, 8)
    with supporting_parts(listed=10):
        follower = replica()
        counter.archive(bucket, 16)
        follower.look()
    return follower, counter.archive(bucket)


def test_a_new_replica_reads_only_the_manifests_after_the_checkpoint(
    counter, bucket, listed, tmp_path
):
    asked = []

    class Watched(Bucket):
        def get(self, name, *span):
            asked.append(name)
            return super().get(name, *span)

    follower = Replica(Watched(bucket.url), tmp_path).look()
    assert sorted(asked) == [CHECKPOINT, CHAIN.manifest(16), CHAIN.manifest(20)]
    assert counter.grades(follower.index) == counter.grades(listed[0].look().index) == EXACT
    assert (follower.index.reader.progress.steps, follower.reloads) == (STEPS, 0)


def test_parts_in_a_directory_are_mended_joined_and_expired(counter, bucket, listed, replica):
    follower, writer = listed
    bucket.delete(f"{CHAIN.rows(4, 8)}/cells.parquet")
    with pytest.raises(ArchiveError, match=r"cells\.parquet is missing"):
        counter.grades(follower.look().index)
    for first, end in ((4, 8), (8, 20)):
        counter.rewrite(writer, first, end)
        assert counter.grades(follower.look().index) == EXACT
    writer.tidy(0, LATER_MS, True)
    assert (len(follower.index.reader._contents.supports), follower.reloads) == (1, 0)
    assert counter.grades(replica().index) == EXACT  # its checkpoint is among the joined parts

    for first in (4, 8):
        follower.follower.expire(10**6 * 86_400_000 + START_MS + first * BATCH_MS)
        assert follower.index.reader.runs[7].floor == 40 * first
        assert "partial" in counter.grades(follower.index)
    assert not follower.index.has_directories


@pytest.mark.parametrize("harm", ["missing", "cut short", "changed"])
def test_directories_and_checkpoints_are_made_again(counter, bucket, listed, replica, harm):
    def damage(name):
        data = bucket.get(name)
        if harm == "missing":
            bucket.delete(name)
        else:
            bucket.put(name, data[:50] if harm == "cut short" else data[:40] + bytes(9) + data[49:])

    damage(next(each.name for each in bucket.list(FOLDER) if each.name != CHECKPOINT))
    follower = replica()
    with pytest.raises(FormatError, match=r"\.directory is missing or damaged"):
        counter.grades(follower.index)
    assert counter.grades(follower.reload().index) == EXACT
    damage(CHECKPOINT)
    assert counter.grades(replica().index) == EXACT


def test_a_stale_checkpoint_is_due_and_an_expired_one_is_deleted(bucket, listed):
    checkpoints, now_ms = Checkpoints(bucket, 60_000, 86_400_000), int(time.time() * 1000)
    for later_ms, expected in ((0, (False, 3)), (120_000, (True, 3)), (86_520_000, (True, 0))):
        checkpoints.tidy(now_ms + later_ms)
        assert (checkpoints.is_due, len(bucket.list(FOLDER))) == expected


def test_parts_that_will_be_joined_go_in_no_directory(counter, bucket, replica):
    counter.archive(bucket)
    follower = replica().follower
    with supporting_parts():
        assert follower.list_parts(START_MS + 60_000) is None
        assert follower.list_parts(START_MS + 86_400_000)


def test_a_restart_needs_no_store_for_what_the_cache_has(counter, tmp_path):
    counter.archive(bucket := bucket_in(tmp_path))
    before = Replica(bucket, tmp_path).look()
    assert counter.grades(before.index) == EXACT
    before.index.commit()
    for file in random.Random(1).sample(sorted((tmp_path / "cache").iterdir()), 10):
        file.write_bytes(file.read_bytes()[:-20])
    assert counter.grades(Replica(bucket, tmp_path, store=before.store).index) == EXACT
    (tmp_path / "archive").rename(tmp_path / "away")
    assert counter.grades(Replica(bucket, tmp_path, store=before.store).index) == EXACT


def test_the_cache_keeps_to_its_cap_and_drops_what_was_used_least(tmp_path):
    cache = DiskCache(tmp_path, 50_000)
    for number in range(20):
        cache.put(number, bytes([number]) * 5000)
        assert cache.get(0) == bytes(5000)
    assert (cache.get(1), cache.get(19)) == (None, bytes([19]) * 5000)
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) <= cache.size <= 50_000
    assert DiskCache(tmp_path, 20_000).size <= 20_000
    assert len(list(tmp_path.iterdir())) == 2


def test_duckdb_reads_lineage_with_the_manuals_query(counter, tmp_path, monkeypatch):
    counter.rewrite(counter.archive(bucket_in(tmp_path)), 0, 8)
    monkeypatch.chdir(tmp_path / "archive" / "lineage" / "v1")
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        found = database.sql(blocks("archive.md", "sql")[0]).fetchall()
        keys = database.sql("SELECT DISTINCT key FROM 'rows/*/*/*/keys.parquet'").fetchall()
    assert sorted(found) == sorted((f"out:0:{n}", f"in:0:{n}") for n in range(STEPS))
    assert {key for (key,) in keys} == set(counter.keys)


def with_sample(bucket, sample):
    for name, data in json.loads((CHECKOUT / "tests/formats" / sample).read_text()).items():
        bucket.put(name, base64.b64decode(data))
    return bucket


def test_checkpoint_1(counter, tmp_path):
    bucket = with_sample(with_sample(bucket_in(tmp_path), "archive-1.json"), "checkpoint-1.json")
    counter.archive(bucket)
    follower = Replica(bucket, tmp_path).look()
    assert (follower.index.has_directories, counter.grades(follower.index)) == (True, EXACT)


def test_archive_1(counter, tmp_path):
    bucket = with_sample(bucket_in(tmp_path), "archive-1.json")
    counter.archive(bucket)  # it goes on from there
    follower = Replica(bucket, tmp_path).look()
    assert [part.ends[0] for part in follower.index.parts] == [16, 20, 24]
    assert counter.grades(follower.index) == EXACT


@pytest.mark.parametrize(
    "url", ["lineage", "/tmp/lineage", "file://lineage", "s3:///x", "http://x/y", "s3://k:pw@b/p"]
)
def test_a_bad_address_is_refused_with_a_remedy(url):
    with pytest.raises(ProvenanceError, match=r"Write it as|own variables") as refusal:
        Bucket(url)
    assert "pw" not in str(refusal.value)
