"""The reader, on folders that a killed process left. What it was told to write is the truth."""

import json
import pickle
import random
import shutil
import signal
import subprocess
import sys
from base64 import b64decode

import pytest
from rocksdict import Options, Rdict

from provenance_plugin.capture import write_ahead_log

OFFSET = b"__faust\0offset__"
WRITER = """
import os, pickle, signal, sys
from rocksdict import Options, Rdict, WriteBatch

for folder, batches in pickle.load(sys.stdin.buffer).items():
    db = globals()[folder] = Rdict(folder, Options(raw_mode=True))
    for writes in batches:
        if writes == "range":
            db.delete_range(b"a", b"z")
        elif writes == "flush":
            os.system(f"mkdir {folder}/kept && cp {folder}/*.log {folder}/kept")
            db.flush()
        else:
            target = db if len(writes) == 1 else WriteBatch(raw_mode=True)
            for key, size in writes:
                target.delete(key) if size is None else target.put(key, bytes(size))
            if target is not db:
                db.write(target)
os.kill(os.getpid(), signal.SIGKILL)
"""


def mixed(seed, count):
    rng = random.Random(seed)
    keys = [OFFSET, b"", b"long" * 50, *(b"k%d" % n for n in range(300))]
    sizes = [None, 0, 1, 127, 128, 300] * 20 + [70_000]
    return [
        [(rng.choice(keys), rng.choice(sizes)) for _ in range(rng.choice([1, 1, 1, 9]))]
        for _ in range(count)
    ]


FEW = [[(b"a", 1)], [(b"b", 1)], [(OFFSET, 1)], [(b"a", None)]]
HISTORIES = {
    "few": FEW,
    "mixed": mixed(1, 200),
    "long": mixed(2, 2000),
    # The first record ends 0 to 8 bytes before its block does.
    **{f"edge{left}": [[(b"a", 32768 - 25 - left)], *FEW] for left in range(9)},
    "files": [*mixed(3, 30), "flush", *FEW],
    "torn": [*FEW, [(b"c", 70_000)]],
    "wide": [[(b"%d" % n, 1)] for n in range(5000)],
    "range": [*FEW, "range", *FEW],
}


@pytest.fixture(scope="module")
def killed(tmp_path_factory):
    root = tmp_path_factory.mktemp("killed")
    command = [sys.executable, "-c", WRITER]
    writer = subprocess.run(command, input=pickle.dumps(HISTORIES), cwd=root, check=False)
    assert writer.returncode == -signal.SIGKILL
    return root


@pytest.fixture
def copy(killed, tmp_path):
    return lambda name: shutil.copytree(killed / name, tmp_path / name)


def reopen(folder, room=10**6):
    tail = write_ahead_log.keep_tail(folder)
    db = Rdict(str(folder), Options(raw_mode=True))
    sequence = db.latest_sequence_number()
    del db
    return write_ahead_log.logged(tail, sequence, OFFSET, room)


def check(fields, batches):
    keys = [key for writes in batches if writes != "flush" for key, _ in writes]
    latest = {key: at for at, key in enumerate(keys, 1) if at > fields["logged_after"]}
    latest.pop(OFFSET, None)
    assert [(at, b64decode(key)) for at, key in fields["logged"]] == sorted(
        (at, key) for key, at in latest.items()
    )
    return fields["logged_after"]


@pytest.mark.parametrize("name", ["few", "mixed", *(f"edge{left}" for left in range(9))])
def test_a_short_log_is_listed_whole(copy, name):
    assert check(reopen(copy(name)), HISTORIES[name]) == 0


def test_only_the_end_of_a_long_log_is_read(copy):
    folder = copy("long")
    [piece] = write_ahead_log.read_tail(folder)
    assert 2**20 <= len(piece.data) < 2**20 + 2**15
    assert check(reopen(folder), HISTORIES["long"]) > 0


def test_a_log_outlasts_openings_until_the_folder_is_written_to(copy):
    folder = copy("mixed")
    assert [check(reopen(folder), HISTORIES["mixed"]) for _ in range(3)] == [0, 0, 0]
    db = Rdict(str(folder), Options(raw_mode=True))
    db.put(b"a", b"1")
    del db
    assert reopen(folder) == {}


def test_the_keys_are_bounded_in_number(copy):
    assert check(reopen(copy("wide")), HISTORIES["wide"]) == 5000 - 4096


def test_the_keys_are_bounded_in_size(copy):
    fields = reopen(copy("mixed"), room=1000)
    assert check(fields, HISTORIES["mixed"]) > 0
    assert 700 < len(json.dumps(fields["logged"])) <= 1000


def test_a_log_goes_on_from_one_file_to_the_next(copy):
    folder = copy("files")
    # As if the kill came before RocksDB had deleted the file that it flushed.
    shutil.copytree(folder / "kept", folder, dirs_exist_ok=True)
    assert len(list(folder.glob("*.log"))) == 2
    assert check(reopen(folder), HISTORIES["files"]) == 0


@pytest.mark.parametrize("size", [32768, 32768 + 3, 40_000, 70_000])
def test_a_torn_last_record_was_never_written(copy, size):
    folder = copy("torn")
    [log] = folder.glob("*.log")
    log.write_bytes(log.read_bytes()[:size])
    assert check(reopen(folder), FEW) == 0


def test_a_damaged_log_gives_no_evidence(copy):
    [log] = copy("few").glob("*.log")
    data = log.read_bytes()
    for at in range(0, len(data), 7):
        folder = shutil.copytree(log.parent, log.parent.with_name(str(at)))
        (folder / log.name).write_bytes(data[:at] + bytes([data[at] ^ 8]) + data[at + 1 :])
        assert reopen(folder) == {}


def test_a_write_of_another_kind_gives_no_evidence(copy):
    assert reopen(copy("range")) == {}


def test_a_log_with_a_break_or_another_end_gives_no_evidence(killed):
    tail = write_ahead_log.read_tail(killed / "few")
    assert write_ahead_log.logged(tail, 4, OFFSET, 1000)
    for pieces, sequence in [(tail, 3), (tail, 5), (tail * 2, 4)]:
        assert write_ahead_log.logged(pieces, sequence, OFFSET, 1000) == {}


def test_a_file_that_begins_by_naming_its_compression_is_not_read(copy):
    [log] = copy("long").glob("*.log")
    data = log.read_bytes()
    log.write_bytes(data[:6] + b"\x09" + data[7:])
    assert write_ahead_log.read_tail(log.parent) == []


def test_a_folder_that_was_closed_or_is_missing_has_nothing_to_read(tmp_path):
    db = Rdict(str(tmp_path / "closed"), Options(raw_mode=True))
    db.put(b"a", b"1")
    del db  # as Faust closes it
    assert write_ahead_log.read_tail(tmp_path / "closed") == []
    assert write_ahead_log.read_tail(tmp_path / "missing") == []
