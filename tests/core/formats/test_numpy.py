import zipfile
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.format import write_array

from tensorloupe.formats.local import open_path
from tensorloupe.storage.files import FileStorage
from tensorloupe.system.errors import Error

GRID = np.arange(120).reshape(4, 5, 6)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file.npy"


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "dtype", ["?", "i1", ">u2", "f2", ">f4", "g", ">c16", ">U3", "S3", "m8[s]"]
)
def test_an_array_reads_back_in_any_type_and_order(path, holds, dtype, order):
    array = GRID.astype(dtype, order=order)
    np.save(path, array)
    holds(path, {"array": array})


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("array", [np.array(2.5), np.zeros((0, 3))])
def test_scalars_and_empty_arrays_read_in_every_version(path, holds, version, array):
    with path.open("wb") as file:
        write_array(file, array, version)
    holds(path, {"array": array})


@pytest.mark.parametrize(("align", "order"), [(False, "C"), (True, "F")])
def test_a_structured_array_is_one_tensor_for_each_field(path, holds, align, order):
    dtype = np.dtype([("id", "u1"), ("at", [("x", ">f8"), ("y", "i2", (2, 3))], 2)], align=align)
    table = np.zeros((4, 5), dtype, order)
    fields = {"id": table["id"], "at.x": table["at"]["x"], "at.y": table["at"]["y"]}
    for field in fields.values():
        field[...] = np.arange(field.size).reshape(field.shape)
    np.save(path, table)
    holds(path, fields)


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e5m2])
def test_a_type_that_the_file_does_not_name_stays_opaque(path, holds, dtype):
    array = GRID.astype(dtype)
    np.save(path, array)
    assert "opaque" in holds(path, {"array": array.view(f"V{array.itemsize}")}).entry("array").note


def test_a_saved_dict_is_browsed(path, holds):
    np.save(path, {"conv": [GRID, GRID * 2.0], "epoch": 4})
    assert holds(path, {"conv.0": GRID, "conv.1": GRID * 2.0}).metadata == {"epoch": 4}


def test_arrays_saved_one_after_another_are_all_listed(path, holds):
    with path.open("wb") as file:
        np.save(file, GRID)
        np.save(file, -GRID)
    holds(path, {"array": GRID, "array#2": -GRID})


def test_a_cut_off_array_is_listed_with_what_is_missing(path):
    np.save(path, GRID)
    path.write_bytes(path.read_bytes()[:-7])
    snapshot = open_path(path)
    assert "cut off: 7 of its" in snapshot.damage[0]
    with pytest.raises(Error, match="cut off"):
        snapshot.entries["array"].array.values()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b"NUMPY\x01", b"NUMPY\x09", "version 9"),
        (b"NUMPY\x01", b"NUMPY\x02", "bytes of header"),
        (b"v\x00{", b"v\x70{", "cut off"),
        (b"descr", b"other", "does not describe"),
        (b"<i8", b"<?!", "does not describe"),
        (b"False", b"f(1) ", "does not describe"),
        (b"(4, 5", b"(4,-5", "not a list of lengths"),
    ],
)
def test_a_malformed_header_is_refused(path, refused, old, new, cause):
    np.save(path, GRID)
    path.write_bytes(path.read_bytes().replace(old, new))
    refused(path, cause)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_npz_reads_back(tmp_path, holds, save):
    large = np.asfortranarray(np.random.default_rng(0).integers(9, size=(700, 500)))
    arrays = {"a/b": GRID, "large": large, "step": np.array(3), "text": np.array(["é"])}
    save(tmp_path / "file.npz", GRID, **arrays)
    holds(tmp_path / "file.npz", arrays | {"arr_0": GRID})


def test_a_broken_member_does_not_hide_the_others(tmp_path):
    np.savez(tmp_path / "file.npz", good=GRID)
    with zipfile.ZipFile(tmp_path / "file.npz", "a") as archive:
        archive.writestr("bad.npy", b"not an array at all")
        archive.writestr("packed.npy", b"x", zipfile.ZIP_BZIP2)
    snapshot = open_path(tmp_path / "file.npz")
    assert list(snapshot.entries) == ["good"]
    assert "'bad.npy'" in snapshot.damage[0]
    assert "bzip2" in snapshot.damage[1]


def test_a_flipped_bit_in_a_deflated_member_is_noticed(tmp_path):
    path = tmp_path / "file.npz"
    np.savez_compressed(path, w=np.random.default_rng(0).integers(256, size=99_999, dtype="u1"))
    data = bytearray(path.read_bytes())
    data[80_000] ^= 1
    path.write_bytes(data)
    with pytest.raises(Error, match="damaged"):
        open_path(path).entries["w"].array.values()


@pytest.mark.parametrize("pieces_per_task", [1, 8])
def test_threads_read_a_deflated_member_in_linear_work(tmp_path, monkeypatch, pieces_per_task):
    path, piece = tmp_path / "file.npz", 2**18
    values = np.arange(48 * piece, dtype=np.int32) // 64
    np.savez_compressed(path, w=values)
    array = open_path(path).entries["w"].array
    lengths, fill = [], FileStorage.fill

    def counting(self, offsets, length, into):
        lengths.append(length)
        fill(self, offsets, length, into)

    def task(first):
        starts = range(first, first + pieces_per_task * piece, piece)
        return all((array.run(at, at + piece) == values[at : at + piece]).all() for at in starts)

    monkeypatch.setattr(FileStorage, "fill", counting)
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(task, range(0, values.size, pieces_per_task * piece)))
    assert sum(lengths) < 4 * path.stat().st_size
