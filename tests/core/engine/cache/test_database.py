"""The cache's file: bounded, shared between processes, and never a cause of trouble."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

from tensorloupe.engine.cache import database
from tests.caching import normal, saved, scanned

W = normal(40, 30)


@pytest.fixture
def model(tmp_path):
    return saved(tmp_path / "m.safetensors", {"w": W})


def test_what_was_used_longest_ago_goes_first(cache, monkeypatch):
    monkeypatch.setattr(database, "LIMIT_BYTES", 2**20)
    for number in range(12):
        database.store(bytes([number]), "kind", 1, bytes(200_000))
        assert database.load(bytes([0]), "kind")
        assert database.size() <= 2**20
    kept = [number for number in range(12) if database.load(bytes([number]), "kind")]
    assert kept == [0, *range(13 - len(kept), 12)] and len(kept) >= 4


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"not a database" * 100,
        lambda data: data[: len(data) // 2],
        lambda data: data[:4096] + bytes(len(data) - 4096),
        lambda data: b"",
        lambda data: data.replace(b"batches", b"botches"),
        lambda data: data[:18] + b"\x07" + data[19:],
        lambda data: data.replace(as_stored(W.max()), as_stored(777)),
    ],
    ids=["foreign", "cut off", "zeroed", "emptied", "other tables", "header", "a figure"],
)
def test_a_damaged_cache_is_rebuilt(cache, model, damage):
    expected, whole = scanned(model), cache.file.read_bytes()
    assert damage(whole) != whole
    cache.file.write_bytes(damage(whole))
    assert scanned(model) == scanned(model) == expected
    assert cache.beyond_headers(scanned, model) == (expected, 0)


@pytest.mark.skipif(os.name == "nt", reason="needs file modes")
def test_only_its_owner_can_read_it(cache, model):
    scanned(model)
    assert cache.file.stat().st_mode & 0o777 == 0o600


def as_stored(number):
    return np.array(number, "f8").tobytes()


def test_no_flipped_byte_gives_a_wrong_answer_or_stops_the_caching(cache):
    scope, data = b"s" * 32, b"figures" * 10
    database.store(scope, "kind", 1, data)
    path, whole = cache.file, cache.file.read_bytes()
    for at in [*range(110), *np.flatnonzero(np.frombuffer(whole, np.uint8)).tolist()]:
        path.write_bytes(whole[:at] + bytes([whole[at] ^ (1 << at % 8)]) + whole[at + 1 :])
        assert database.load(scope, "kind") in ([], [data]), at
        for _ in range(2):
            database.store(b"new", "kind", 1, data)
        assert set(database.load(b"new", "kind")) == {data}, at


@pytest.mark.parametrize("lock", ["IMMEDIATE", "EXCLUSIVE"])
def test_a_held_lock_is_waited_for_only_once(cache, model, tmp_path, monkeypatch, lock):
    other = saved(tmp_path / "other.safetensors", {"w": -W})
    expected, waits, connect = [scanned(model), cache.without(scanned, other)], [], sqlite3.connect
    with closing(connect(cache.file, isolation_level=None)) as holder:
        holder.execute(f"BEGIN {lock}")
        assert [scanned(model), scanned(other)] == expected
        monkeypatch.setattr(
            sqlite3,
            "connect",
            lambda file, s, **o: waits.append(s) or connect(file, s, **o),
        )
        database.store(b"scope", "kind", 1, b"data")
        assert waits == [0]
    assert cache.beyond_headers(scanned, model)[1] == 0


def test_a_folder_that_cannot_be_made_costs_only_the_caching(cache, model, monkeypatch):
    monkeypatch.setenv("TENSORLOUPE_CACHE", str(model / "cache"))
    assert scanned(model) == scanned(model) == cache.without(scanned, model)


@pytest.mark.skipif(os.name == "nt" or os.geteuid() == 0, reason="needs file modes to hold")
def test_a_read_only_cache_still_answers(cache, model, tmp_path):
    expected, other = scanned(model), saved(tmp_path / "other.safetensors", {"w": -W})
    cache.file.chmod(0o400)
    cache.folder.chmod(0o500)
    try:
        assert scanned(other) == cache.without(scanned, other)
        assert cache.beyond_headers(scanned, model) == (expected, 0)
    finally:
        cache.folder.chmod(0o700)


@pytest.mark.skipif(os.name == "nt", reason="needs a limit on the size of files")
def test_a_full_disk_loses_only_what_does_not_fit(cache):
    database.store(b"old", "kind", 1, b"data")
    script = (
        "import resource; from tensorloupe.engine.cache import database\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))\n"
        "database.store(b'new', 'kind', 1, bytes(200_000))"
    )
    subprocess.run([sys.executable, "-B", "-c", script], check=True)
    assert (database.load(b"old", "kind"), database.load(b"new", "kind")) == ([b"data"], [])


_SHARER = """
import sys
from tensorloupe.engine.cache import database
database._PATIENCE_SECONDS = 60
me, clears = sys.argv[1].encode(), sys.argv[2] == "True"
print(flush=True), sys.stdin.read()
for number in range(25):
    database.store(me, "kind", 1, me * 9000)
    for other in b"0123":
        assert set(database.load(bytes([other]), "kind")) <= {bytes([other]) * 9000}
    if clears and number % 10 == 5:
        database.clear()
"""


@pytest.mark.parametrize("clearing", [False, True])
def test_several_processes_share_it(cache, clearing):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = sys.executable, "-c", _SHARER
    processes = [subprocess.Popen([*command, me, str(clearing)], **pipes) for me in "0123"]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.close()
    for process in processes:
        with process:
            assert process.wait() == 0
    assert clearing or database.result_count() == 100
