import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tensorloupe import Error
from tensorloupe.storage.base import PartStorage
from tensorloupe.storage.files import FileStorage
from tensorloupe.system.errors import SourceChanged

DATA = np.random.default_rng(0).bytes(5000)
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and resource limits")


@pytest.fixture
def path(tmp_path):
    (tmp_path / "last.ckpt").write_bytes(DATA)
    return tmp_path / "last.ckpt"


def run_python(script, *arguments):
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode().strip()


def test_threads_read_their_own_ranges(path):
    storage = FileStorage(path)
    with ThreadPoolExecutor(5) as pool:
        parts = list(pool.map(lambda at: storage.read(at, 5), range(0, 5000, 5)))
    assert b"".join(parts) == DATA


def test_a_part_of_a_file_reads_like_a_file(path):
    file = PartStorage("member", FileStorage(path), 100, 50).as_file()
    assert file.read() == DATA[100:150]
    file.seek(-5, os.SEEK_END)
    assert file.read(99) == DATA[145:150]


@pytest.mark.parametrize(("offset", "length"), [(0, 2**62), (-1, 2), (4999, 2), (0, -1)])
def test_a_range_outside_the_file_is_refused_before_allocating(path, offset, length):
    with pytest.raises(Error, match=r"last\.ckpt is cut off or damaged"):
        FileStorage(path).read(offset, length)


@pytest.mark.parametrize("read_before", [False, True])
@pytest.mark.parametrize("size", [0, 10, 5000, 6000])
def test_a_file_rewritten_in_place_is_noticed(path, read_before, size):
    os.utime(path, (0, 0))  # A rewrite within one tick of the file system's clock leaves no trace.
    storage = FileStorage(path)
    if read_before:
        storage.read(0, 1)
    path.write_bytes(bytes(size))
    with pytest.raises(SourceChanged, match=r"last\.ckpt has changed"):
        storage.read(100, 100)


def test_a_deleted_file_is_noticed(path):
    storage = FileStorage(path)
    path.unlink()
    with pytest.raises(SourceChanged, match=r"last\.ckpt was deleted"):
        storage.read(0, 1)


@posix_only
def test_a_replaced_file_never_gives_the_new_bytes(path):
    held, fresh = FileStorage(path), FileStorage(path)
    held.read(0, 1)
    path.with_suffix(".new").write_bytes(bytes(5000))
    path.with_suffix(".new").replace(path)
    assert held.read(0, 5000) == DATA
    for notice in held.check_unchanged, lambda: fresh.read(0, 1):
        with pytest.raises(SourceChanged):
            notice()


def test_a_file_outlives_a_change_of_folder_but_not_its_closing(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    storage = FileStorage(path.relative_to(path.parent))
    monkeypatch.chdir(path.anchor)
    assert storage.read(3, 4) == DATA[3:7]
    storage.close()
    with pytest.raises(Error, match="has been closed"):
        storage.read(3, 4)


@posix_only
def test_what_is_not_a_file_is_named_with_the_cause(tmp_path):
    (tmp_path / "link").symlink_to("blob")
    os.mkfifo(tmp_path / "pipe")
    causes = {"gone": "does not exist", "link": "is a link to blob", "pipe": "is not a regular"}
    for name, cause in causes.items():
        with pytest.raises(Error, match=f"{name} {cause}"):
            FileStorage(tmp_path / name)


@posix_only
def test_there_may_be_more_shards_than_open_files(tmp_path):
    for number in range(600):
        (tmp_path / f"{number}").write_text(f"{number:03}")
    script = """
import pathlib, resource, sys
from tensorloupe.storage.files import FileStorage
resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))
shards = [FileStorage(path) for path in pathlib.Path(sys.argv[1]).iterdir()]
print(sum(int(shard.read(0, 3)) for shard in shards * 2))
"""
    assert run_python(script, tmp_path) == str(2 * sum(range(600)))


@posix_only
def test_a_forked_child_does_not_move_its_parents_file_position(path):
    # Two processes that seek and read on one handle would get each other's bytes.
    script = """
import os, pathlib, sys
from tensorloupe.storage.files import FileStorage
vars(os).pop("preadv", None)
storage = FileStorage(pathlib.Path(sys.argv[1]))
storage.read(0, 10)
if not os.fork():
    os._exit(len(storage.read(100, 7)))
print(os.waitstatus_to_exitcode(os.wait()[1]), storage._idle[0].tell())
"""
    assert run_python(script, path) == "7 10"


def test_files_are_read_where_there_is_no_positional_read(path, monkeypatch):
    monkeypatch.delattr(os, "preadv", raising=False)
    into = bytearray(6)
    FileStorage(path).fill([4000, 17], 3, memoryview(into))
    assert into == DATA[4000:4003] + DATA[17:20]


def test_on_windows_no_handle_stays_to_keep_a_training_from_replacing_its_file(path, monkeypatch):
    if os.name != "nt":
        monkeypatch.setattr("tensorloupe.storage.files._KEEPS_HANDLES", False)
    storage = FileStorage(path)
    assert storage.read(17, 3) == DATA[17:20]
    assert storage._idle == []
    assert storage.read(4000, 3) == DATA[4000:4003]
    path.unlink()
