import re
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from tensorloupe.formats.local import open_path
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.lazy import Unreadable

RANDOM = np.random.default_rng(0)
ARRAYS = {name: RANDOM.integers(256, size=(90, 100), dtype="u1") for name in "abcd"}
ARRAYS["a"].flat[50:54] = list(b"PK\x07\x08")
LARGE = RANDOM.integers(256, size=3_000_001, dtype="u1")


def save_torch(file, **arrays):
    torch.save({name: torch.from_numpy(array) for name, array in arrays.items()}, file)


def saved(tmp_path, save, **arrays):
    with (tmp_path / "file").open("wb") as file:
        save(file, **arrays)
    return tmp_path / "file"


def flip(path, within):
    data = bytearray(path.read_bytes())
    data[data.index(within)] ^= 1
    path.write_bytes(data)


def whole(snapshot):
    arrays = {name: entry.array for name, entry in snapshot.entries.items()}
    return {name: a.values() for name, a in arrays.items() if not isinstance(a, Unreadable)}


@pytest.mark.parametrize(
    ("save", "listed"), [(save_torch, "abcd"), (np.savez, "abc"), (np.savez_compressed, "abc")]
)
def test_a_cut_off_zip_keeps_its_whole_tensors(tmp_path, save, listed):
    path = saved(tmp_path, save, **ARRAYS)
    data = path.read_bytes()
    path.write_bytes(data[:24_000])
    snapshot = open_path(path)
    assert list(snapshot.entries) == list(listed)
    np.testing.assert_equal(whole(snapshot), {name: ARRAYS[name] for name in "ab"})
    assert snapshot.entries["c"].array.shape == (90, 100)
    (sentence,) = snapshot.damage
    assert f"2 of the {len(listed)} tensors" in sentence
    missing = int(re.search(r"cut off: at least ([\d,]+) bytes", sentence)[1].replace(",", ""))
    assert 9000 * len(listed) - 24_000 <= missing <= len(data) - 24_000


@pytest.mark.parametrize("save", [save_torch, np.savez, np.savez_compressed])
def test_no_cut_gives_a_wrong_value_or_overstates_what_is_missing(tmp_path, save):
    arrays = {name: array[0] for name, array in ARRAYS.items()}
    path = saved(tmp_path, save, **arrays)
    data, most = path.read_bytes(), 0
    for length in range(4, len(data), 7):
        path.write_bytes(data[:length])
        try:
            snapshot = open_path(path)
        except Error as error:
            sentence, kept = str(error), {}
        else:
            (sentence,), kept = snapshot.damage, whole(snapshot)
            snapshot.close()
        assert "cut off" in sentence
        if claim := re.search(r"at least ([\d,]+) bytes", sentence):
            assert int(claim[1].replace(",", "")) <= len(data) - length
        np.testing.assert_equal(kept, {name: arrays[name] for name in kept})
        assert len(kept) >= most
        most = len(kept)
    assert most == 4


def test_lost_views_and_sparse_tensors_count_as_the_bytes_behind_them(tmp_path):
    tied, path = torch.ones(5000), tmp_path / "file"
    vast = {"wide": torch.ones(1).expand(10**6), "sparse": torch.eye(300).to_sparse()}
    torch.save({"w": tied, "tied": tied[1:], **vast}, path)
    data = path.read_bytes()
    path.write_bytes(data[:5000])
    claim = re.search(r"at least ([\d,]+) bytes", open_path(path).damage[0])
    assert 15_000 < int(claim[1].replace(",", "")) <= len(data) - 5000


@pytest.mark.parametrize("save", [save_torch, np.savez])
def test_zeros_left_by_an_unfinished_download_are_not_taken_for_values(tmp_path, save):
    path = saved(tmp_path, save, **ARRAYS)
    data = path.read_bytes()
    path.write_bytes(data[:24_000].ljust(len(data), b"\0"))
    snapshot = open_path(path)
    assert list(whole(snapshot)) == ["a", "b"]
    assert "cut off" in snapshot.damage[0]


@pytest.mark.parametrize("save", [save_torch, np.savez])
@pytest.mark.parametrize("array", [ARRAYS["b"], LARGE], ids=["small", "large"])
def test_a_flipped_bit_is_reported_where_a_stored_member_is_read_whole(tmp_path, save, array):
    path = saved(tmp_path, save, bad=array, good=ARRAYS["a"])
    flip(path, array.tobytes()[5000:5016])
    entries = open_path(path).entries
    with pytest.raises(Error, match="checksum"):
        entries["bad"].array.values()
    assert np.array_equal(entries["good"].array.values(), ARRAYS["a"])


@pytest.mark.parametrize("save", [save_torch, np.savez])
def test_a_large_member_read_in_pieces_is_verified(tmp_path, save):
    path = saved(tmp_path, save, w=LARGE)
    starts = RANDOM.permutation(range(0, LARGE.size, 70_001)).tolist()

    def scan():
        array = open_path(path).entries["w"].array
        with ThreadPoolExecutor(4) as pool:  # The pieces overlap.
            return list(pool.map(lambda at: array.run(at, min(at + 90_000, LARGE.size)), starts))

    assert np.array_equal(scan()[0], LARGE[starts[0] :][:90_000])
    flip(path, LARGE.tobytes()[2_000_000:2_000_016])
    with pytest.raises(Error, match="checksum"):
        scan()


def test_a_flipped_bit_in_the_pickle_is_not_taken_for_another_name(tmp_path, refused):
    path = saved(tmp_path, save_torch, weight=ARRAYS["a"])
    flip(path, b"weight")
    refused(path, "checksum")


def test_a_checkpoint_saved_without_checksums_reads(tmp_path, holds):
    torch.serialization.set_crc32_options(False)
    try:
        path = saved(tmp_path, save_torch, **ARRAYS)
    finally:
        torch.serialization.set_crc32_options(True)
    with zipfile.ZipFile(path) as archive:
        assert archive.testzip() is not None
    holds(path, ARRAYS)
