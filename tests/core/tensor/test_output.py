import os
from contextlib import closing

import numpy as np
import pytest

from tensorloupe import Error
from tensorloupe.formats.opening import open_path
from tensorloupe.tensor.output import written_whole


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


def test_a_missing_folder_is_named_as_the_cause(tmp_path):
    with pytest.raises(Error, match="out cannot be written: no such file"):
        write(tmp_path / "gone" / "out")
