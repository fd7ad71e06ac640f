import multiprocessing
import os
import subprocess
import sys
from unittest.mock import Mock

import h5py
import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tensorloupe.formats.hdf5 import isolation
from tensorloupe.formats.local import open_path
from tensorloupe.storage.files import FileStorage
from tensorloupe.system.errors import Error, SourceChanged
from tensorloupe.tensor.arrays.lazy import Unreadable
from tensorloupe.tensor.arrays.strided import Strided
from tests.mutating import assert_survives, spoiled

GRID = np.arange(120).reshape(4, 5, 6)
ARRAYS = {
    f"group/{number}": GRID.astype(dtype)
    for number, dtype in enumerate(["?", "i1", ">u2", "<f2", ">f4", "f8", "<c8", ">c16"])
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file"


@pytest.mark.parametrize("userblock", [None, 2048])
def test_contiguous_datasets_are_plain_bytes(path, holds, userblock):
    arrays = ARRAYS | {"scalar": np.array(2.5)}
    with h5py.File(path, "w", userblock_size=userblock) as file:
        file.update(arrays)
    assert all(isinstance(e.array, Strided) for e in holds(path, arrays).entries.values())


@pytest.mark.parametrize("compression", [None, "gzip", "lzf"])
def test_chunked_datasets_read_by_region(path, holds, compression):
    with h5py.File(path, "w") as file:
        for name, array in ARRAYS.items():
            file.create_dataset(name, data=array, chunks=(3, 2, 4), compression=compression)
    assert {e.array.grain for e in holds(path, ARRAYS).entries.values()} == {(3, 2, 4)}


def test_datasets_without_plain_bytes_read_as_h5py_gives_them(path, holds):
    table = np.array([(1, [2, 3], "é")] * 3, [("id", ">i2"), ("xy", "f4", 2), ("s", object)])
    compound = [("id", ">i2"), ("xy", "f4", 2), ("s", h5py.string_dtype())]
    bfloat = GRID.astype(ml_dtypes.bfloat16)
    with h5py.File(path, "w", userblock_size=512) as file:
        file.create_dataset("unwritten", (2, 3), "f4", fillvalue=7)
        file.create_dataset("vectors", (4,), ("i8", (5, 6)))[...] = GRID
        file.create_dataset("enum", data=[0, 1], dtype=h5py.enum_dtype({"a": 0, "b": 1}, "i2"))
        file.create_dataset("keras", data=bfloat.view("V2")).attrs["dtype"] = "bfloat16"
        file.update(empty=np.zeros((0, 2)), null=h5py.Empty("f4"), table=table.astype(compound))
        file.update(text="héllo", texts=["a", "bc"], fixed=np.array([[b"ab", b"\xff"]]))
    expected = {
        "unwritten": np.full((2, 3), 7, "f4"),
        "vectors": GRID,
        "enum": np.array([0, 1], "i2"),
        "keras": bfloat,
        "empty": np.zeros((0, 2)),
        "null": np.zeros(0, "f4"),
        "text": np.array("héllo", object),
        "texts": np.array(["a", "bc"], object),
        "fixed": np.array([["ab", "\\xff"]], object),
    }
    holds(path, expected | {f"table.{name}": table[name] for name in table.dtype.names})


def test_links_are_followed_but_not_round_a_cycle_or_to_a_missing_file(path, holds):
    with h5py.File(path, "w") as file:
        file["a/w"] = GRID
        file["a/up"] = file["/"]
        file["a/self"] = h5py.SoftLink("/a")
        file["alias"] = h5py.SoftLink("/a/w")
        file["gone"] = h5py.SoftLink("/nowhere")
        file["loop"] = h5py.SoftLink("/loop")
        file["out"] = h5py.ExternalLink("other.h5", "/a")
    dangling, external = holds(path, {"a/w": GRID, "alias": GRID}).findings
    assert "gone, loop" in dangling.message
    assert external.severity == "warning"


def test_attributes_are_metadata(path):
    with h5py.File(path, "w") as file:
        file["g/w"] = GRID
        file.attrs.update(epoch=3, none=h5py.Empty("f4"))
        file["g"].attrs["names"] = np.array([b"a", b"b"])
        file["g/w"].attrs["unit"] = "µm"
    expected = {"epoch": 3, "none": None, "g.names": ["a", "b"], "g/w.unit": "µm"}
    assert open_path(path).metadata == expected


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"shape": (4,), "dtype": "u1", "external": [("other.raw", 0, 4)]}, "missing"),
        ({"shape": (2**20, 2**20), "dtype": "u1", "chunks": (8, 8)}, "the limit"),
        ({"shape": (4,), "dtype": h5py.vlen_dtype("i4")}, "ragged"),
        (
            {"shape": (4,), "dtype": "u1", "compression": 399, "allow_unknown_filter": True},
            "plugin",
        ),
    ],
)
def test_a_dataset_that_cannot_be_read_is_listed_with_the_reason(path, options, cause):
    with h5py.File(path, "w") as file:
        file.create_dataset("w", **options)
    with pytest.raises(Error, match=cause):
        open_path(path).entries["w"].array.values()


def test_a_file_cut_off_before_any_tensor_says_how_much_is_missing(path, refused):
    with h5py.File(path, "w") as file:
        file["w"] = GRID
    size = path.stat().st_size
    path.write_bytes(path.read_bytes()[:200])
    refused(path, f"cut off: {size - 200:,} of its {size:,} bytes")


def test_a_writer_is_not_blocked_and_its_change_is_noticed(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("w", data=np.arange(50_000), compression="gzip")
    array = open_path(path).entries["w"].array
    with h5py.File(path, "a") as file:
        file["more"] = GRID
    with pytest.raises(SourceChanged):
        array.values()


def test_the_process_exits_cleanly_with_the_file_open(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("w", data=GRID, compression="gzip")
    script = (
        "import sys, pathlib; from tensorloupe.formats.local import open_path;"
        "sys.kept = [open_path(pathlib.Path(sys.argv[1])) for _ in range(2)];"
        "print(sum(s.entries['w'].array.values().sum() for s in sys.kept)); sys.kept[0].close()"
    )
    done = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, f"{2 * GRID.sum()}\n", "")


@pytest.mark.parametrize("options", [{}, {"compression": "gzip"}])
@pytest.mark.parametrize("libver", ["earliest", "latest"])
@pytest.mark.parametrize("userblock", [None, 1024])
def test_a_cut_off_file_keeps_its_whole_tensors(path, options, libver, userblock):
    values = np.random.default_rng(0).normal(size=5000)
    with h5py.File(path, "w", libver=libver, userblock_size=userblock) as file:
        for name in "ab":
            file.create_dataset(name, data=values, **options)
    path.write_bytes(path.read_bytes()[:-100])
    snapshot = open_path(path)
    assert np.array_equal(snapshot.entries["a"].array.values(), values)
    assert isinstance(snapshot.entries["b"].array, Unreadable)
    (sentence,) = snapshot.damage
    assert "cut off: 100 of its" in sentence and "1 of the 2 tensors" in sentence


def test_external_links_are_followed_from_file_to_file(path, holds):
    (path.parent / "more").mkdir()
    with h5py.File(path.parent / "more" / "c.h5", "w") as file:
        file["w"] = GRID + 1
    with h5py.File(path.parent / "more" / "b.h5", "w") as file:
        file["g/w"] = GRID
        file["g/on"] = h5py.ExternalLink("c.h5", "/w")
        file["g/round"] = h5py.ExternalLink("b.h5", "/g")
    with h5py.File(path, "w") as file:
        file["b"] = h5py.ExternalLink("more/b.h5", "/g")
    assert len(holds(path, {"b/w": GRID, "b/on": GRID + 1}).files) == 3


def test_raw_files_and_virtual_datasets_read_as_h5py_gives_them(path, holds, monkeypatch):
    monkeypatch.chdir(path.parent)
    with h5py.File("part.h5", "w") as file:
        file.create_dataset("w", data=GRID.astype("i4"), compression="gzip")
    layout = h5py.VirtualLayout((7, 5, 6), "i8")
    layout[:4] = h5py.VirtualSource("part.h5", "w", GRID.shape)
    layout[5, :3, 1:4] = h5py.VirtualSource("part.h5", "w", GRID.shape)[2, ::2, 3:]
    layout[6] = h5py.VirtualSource(".", "raw", GRID.shape)[1]
    with h5py.File(path, "w") as file:
        segments = [("one.raw", 3, 101), ("two.raw", 0, h5py.h5f.UNLIMITED)]
        file.create_dataset("raw", data=GRID.astype(">i2"), external=segments)
        file.create_virtual_dataset("virtual", layout, fillvalue=-1)
    with h5py.File(path) as file:
        expected = {name: file[name][...] for name in file}
    monkeypatch.undo()
    holds(path, expected)
    (path.parent / "part.h5").unlink()
    snapshot = open_path(path)
    assert isinstance(snapshot.entries["virtual"].array, Unreadable)
    assert "'part.h5', which is missing" in snapshot.damage[0]


@pytest.mark.parametrize("absolute", [False, True])
def test_no_path_leads_out_of_the_folder(tmp_path, absolute):
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["w"] = GRID
    other = str(tmp_path / "other.h5") if absolute else "../other.h5"
    layout = h5py.VirtualLayout(GRID.shape, GRID.dtype)
    layout[:] = h5py.VirtualSource(other, "w", GRID.shape)
    (tmp_path / "model").mkdir()
    with h5py.File(tmp_path / "model" / "file", "w") as file:
        file["link"] = h5py.ExternalLink(other, "/")
        file["soft"] = h5py.SoftLink("/link/w")
        file.create_dataset("raw", (4,), "u1", external=[(other, 0, 4)])
        file.create_virtual_dataset("virtual", layout)
    snapshot = open_path(tmp_path / "model" / "file")
    assert list(snapshot.entries) == ["raw", "virtual"]
    assert all("outside" in entry.array.reason for entry in snapshot.entries.values())
    assert "outside" in snapshot.findings[-1].message
    assert len(snapshot.files) == 1


@pytest.fixture(scope="module")
def valid(tmp_path_factory):
    path = tmp_path_factory.mktemp("hdf5") / "file"
    with h5py.File(path, "w", libver="latest") as file:
        file["g/w"] = GRID
        file["alias"] = h5py.SoftLink("/g/w")
        file.create_dataset("packed", data=GRID, compression="gzip").attrs["epoch"] = 3
    return path, path.read_bytes()


@settings(max_examples=100, derandomize=True, deadline=None)
@given(data=st.data())
def test_a_spoiled_file_opens_or_is_refused(valid, data):
    path, content = valid
    path.write_bytes(data.draw(spoiled(content)))
    assert_survives(path)


@pytest.fixture
def chunked(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("w", data=GRID, compression="gzip")
    return open_path(path).entries["w"].array


def test_a_sound_file_is_not_blamed_for_a_child_that_has_died(chunked):
    isolation._turns.child.process.kill()
    np.testing.assert_array_equal(chunked.values(), GRID)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="Needs fork.")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_has_a_child_of_its_own(chunked):
    def read():
        same = np.array_equal(chunked.values(), GRID)
        sys.exit(not same or isolation._turns.child.process.pid == ours)

    ours = isolation._turns.child.process.pid
    (forked := multiprocessing.get_context("fork").Process(target=read)).start()
    forked.join()
    assert forked.exitcode == 0 and np.array_equal(chunked.values(), GRID)
    assert isolation._turns.child.process.pid == ours


def test_an_interrupted_read_spoils_no_later_one(chunked, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(FileStorage, "fill", Mock(side_effect=KeyboardInterrupt))
        chunked.values()
    np.testing.assert_array_equal(chunked.values(), GRID)


def test_a_python_that_cannot_be_started_is_not_taken_for_damage(path, chunked, monkeypatch):
    isolation._turns.child.end()
    monkeypatch.setattr(sys, "executable", str(path.with_name("gone")))
    with pytest.raises(Error, match="gone cannot run h5py"):
        open_path(path)
