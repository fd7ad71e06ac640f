import os
from contextlib import closing

import numpy as np
import pytest

from tensorloupe import Error
from tensorloupe.formats.local import open_path
from tensorloupe.storage import drafts
from tensorloupe.storage.output import NO_FILE, written_whole


def write(path, sources=()):
    with written_whole(path, sources) as temporary:
        temporary.write_text("new")


def test_a_file_is_replaced_and_stays_as_private_as_it_was(tmp_path):
    path = tmp_path / ("🔬" * 62 + ".csv")
    path.touch(0o600)
    write(path)
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)
    assert list(tmp_path.iterdir()) == [path]


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "out"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), written_whole(path) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_source_is_not_written_over_under_any_name(tmp_path):
    np.save(tmp_path / "w.npy", np.ones(3))
    (tmp_path / "link").symlink_to("w.npy")
    with closing(open_path(tmp_path / "link")) as source, pytest.raises(Error, match="being read"):
        write(tmp_path / "w.npy", [source])


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo])
def test_only_an_ordinary_file_is_replaced(tmp_path, make):
    make(tmp_path / "out")
    with pytest.raises(Error, match="not an ordinary file"):
        write(tmp_path / "out")


def test_a_private_file_is_private_while_it_is_written(tmp_path):
    (tmp_path / "out").touch(0o600)
    with written_whole(tmp_path / "out") as temporary:
        assert temporary.stat().st_mode & 0o777 == 0o600


def test_a_file_that_appears_meanwhile_is_kept(tmp_path):
    with pytest.raises(Error, match="exists"), written_whole(tmp_path / "out", over=NO_FILE):
        (tmp_path / "out").write_text("theirs")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["theirs"]


def test_only_abandoned_drafts_are_cleared(tmp_path, monkeypatch):
    under_way = drafts.draft_for(tmp_path / "a")
    with monkeypatch.context() as patch:
        patch.setattr("platform.node", lambda: "another machine")
        patch.setattr("os.getpid", lambda: 999_999_999)
        far, far_and_old, read = (drafts.draft_for(tmp_path / name) for name in "bcd")
    others, unsigned = tmp_path / ".film.0123abcd.part", tmp_path / ".out.0123abcd.part"
    for path in (under_way, far, far_and_old, read, others, unsigned):
        with path.open("wb") as file:
            np.save(file, np.ones(3))
    for path in (far_and_old, read, others):
        os.utime(path, (0, 0))
    with closing(open_path(read)) as source:
        write(tmp_path / "out", [source])
    assert set(tmp_path.iterdir()) == {under_way, far, read, others, tmp_path / "out"}


def test_a_missing_folder_is_named_as_the_cause(tmp_path):
    with pytest.raises(Error, match="out cannot be written: no such file"):
        write(tmp_path / "gone" / "out")
