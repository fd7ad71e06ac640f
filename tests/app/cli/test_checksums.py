"""Bytes that are known to be wrong stop every command whose figures rest on them."""

import zipfile

import h5py
import numpy as np
import pytest
import torch

from tests.caching import aged, normal

GRID = normal(1500, 2000)


def flipped(path, values):
    data = bytearray(path.read_bytes())
    data[data.index(values.tobytes())] ^= 1
    (damaged := path.with_stem("damaged")).write_bytes(data)
    return damaged


def plain(path):
    torch.save({"w": torch.from_numpy(GRID)}, path)


def npz(path):
    with path.open("wb") as file:
        np.savez(file, w=GRID)


def views_with_gaps(path):
    flat = torch.from_numpy(GRID)
    torch.save({"w": flat[:10], "v": flat[400:800], "u": flat[1400:]}, path)


def keras(path):
    with h5py.File(weights := path.with_name("model.weights.h5"), "w") as file:
        file["w"], file["v"] = GRID[:700], GRID[700:]
    with zipfile.ZipFile(path, "w") as archive:
        archive.write(weights, weights.name)


@pytest.mark.parametrize("write", [plain, npz, views_with_gaps, keras])
@pytest.mark.parametrize(
    "line", ["stats B", "stats B --filter w", "check B", "diff A B", "export B OUT --force"]
)
def test_a_flipped_bit_is_never_taken_for_a_value(cli, tmp_path, write, line):
    write(good := tmp_path / "good")
    paths = {"A": good, "B": good, "OUT": tmp_path / "out.npz"}
    assert cli(*(paths.get(word, word) for word in line.split())).status == 0
    paths["B"] = flipped(good, GRID[5, :4])
    outcome = cli(*(paths.get(word, word) for word in line.split()))
    assert outcome.status == 2 and "checksum does not match" in outcome.out + outcome.err


def test_a_deflated_member_is_verified_beyond_the_part_that_is_used(cli, tmp_path):
    torch.save({"w": torch.from_numpy(GRID)[:10]}, stored := tmp_path / "stored")
    with zipfile.ZipFile(stored) as source, zipfile.ZipFile(good := tmp_path / "good", "w") as copy:
        for name in source.namelist():  # At level 0, the values can still be found.
            copy.writestr(name, source.read(name), zipfile.ZIP_DEFLATED, 0)
    assert cli("stats", good).status == 0
    outcome = cli("stats", flipped(good, GRID[5, :4]))
    assert outcome.status == 2 and "checksum does not match" in outcome.out + outcome.err


@pytest.mark.parametrize("line", ["check M", "diff M M", "export M OUT"])
def test_an_unfinished_download_passes_no_gate(cli, model, tmp_path, line):
    model.with_name(f"{model.name}.aria2").touch()
    paths = {"M": model, "OUT": tmp_path / "out.npz"}
    outcome = cli(*(paths.get(word, word) for word in line.split()))
    assert outcome.status == 2 and "still being downloaded" in outcome.err


def test_a_member_that_is_read_in_tiles_is_verified(cli, tmp_path):
    wide = normal(300, 20_000)
    torch.save({"w": torch.from_numpy(wide)}, good := tmp_path / "good")
    torch.save({"w": torch.from_numpy(wide.T.copy()).T}, crossed := tmp_path / "crossed")
    assert cli("diff", crossed, good).status == 0
    outcome = cli("diff", crossed, flipped(good, wide[5, :4]))
    assert outcome.status == 2 and "checksum does not match" in outcome.out + outcome.err


def test_views_of_one_buffer_are_read_once(cli, cache, tmp_path):
    views = torch.from_numpy(GRID).chunk(6)
    torch.save({f"w{n}": view for n, view in enumerate(views)}, path := tmp_path / "flat")
    _, count = cache.beyond_headers(lambda source: cli("stats", source), aged(path))
    assert count < 1.25 * GRID.nbytes
