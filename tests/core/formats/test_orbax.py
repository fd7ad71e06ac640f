import shutil
import sys
import tarfile

import msgpack
import numpy as np
import pytest
import tensorstore as ts
from hypothesis import given, settings
from hypothesis import strategies as st

from tensorloupe.formats.local import open_path
from tensorloupe.system.errors import Error, SourceChanged
from tests.mutating import assert_survives, spoiled
from tests.recorded import FIXTURES, assert_holds, recorded, unreadable

HERE = FIXTURES / "orbax"
EXPECTED = recorded("orbax")


def copied(name, tmp_path):
    return shutil.copytree(HERE / name, tmp_path / "a #1 %20?")


def without(arrays, names):
    return {name: values for name, values in arrays.items() if name not in names}


def write_zarr(kvstore, name, values, chunks):
    metadata = {"shape": values.shape, "chunks": chunks, "dtype": values.dtype.str}
    spec = {"driver": "zarr", "kvstore": kvstore, "path": name, "metadata": metadata}
    ts.open(spec, create=True).result().write(values).result()


@pytest.mark.parametrize("name", EXPECTED)
def test_values_are_those_that_orbax_loads(name, tmp_path):
    snapshot = open_path(copied(name, tmp_path))
    assert_holds(snapshot, EXPECTED[name])
    assert (snapshot.format, snapshot.damage, unreadable(snapshot)) == ("orbax", (), set())


def test_numbers_strings_and_json_items_are_metadata():
    assert open_path(HERE / "zarr3").metadata == {"name": "né", "rate": 0.25, "step": 7}
    metadata = open_path(HERE / "manager/3").metadata
    assert (metadata["config.width"], metadata["metrics.loss"]) == (4, 0.5)


def test_the_grain_is_the_chunk():
    assert open_path(HERE / "standard").entries["sharded"].array.grain == (10, 16)


def test_a_database_of_many_nodes_needs_no_description(tmp_path):
    config = {"max_decoded_node_bytes": 300, "max_inline_value_bytes": 8}
    kvstore = {"driver": "ocdbt", "base": f"{tmp_path.as_uri()}/", "config": config}
    arrays = {f"params.layer{n}": np.arange(35.0).reshape(5, 7) + n for n in range(6)}
    for name, values in arrays.items():
        write_zarr(kvstore, name, values, (2, 3))
    assert_holds(open_path(tmp_path), arrays)


def test_the_early_layout_with_a_msgpack_file_is_read(tmp_path):
    large, small = np.arange(12.0).reshape(3, 4), np.arange(3)
    write_zarr(f"{tmp_path.as_uri()}/", "p.large", large, (2, 4))
    leaf = msgpack.ExtType(1, msgpack.packb((small.shape, small.dtype.name, small.tobytes())))
    tree = {"p": {"large": "PLACEHOLDER://p.large", "small": leaf}, "step": 3}
    (tmp_path / "checkpoint").write_bytes(msgpack.packb(tree))
    snapshot = open_path(tmp_path)
    assert_holds(snapshot, {"p.large": large, "p.small": small})
    assert snapshot.metadata == {"step": 3}


def test_a_missing_chunk_is_not_read_as_zeros(tmp_path):
    folder = copied("plain_zarr", tmp_path)
    (folder / "sharded/1.0").unlink()
    shutil.rmtree(folder / "large")
    snapshot = open_path(folder)
    assert unreadable(snapshot) == {"sharded", "large"}
    assert_holds(snapshot, without(EXPECTED["plain_zarr"], {"sharded", "large"}))
    assert "lacks 1 of its 2 chunks, or 640 bytes" in snapshot.damage[0]


def test_a_cut_data_file_costs_only_the_arrays_in_it(tmp_path):
    folder = copied("standard", tmp_path)
    for file in folder.glob("ocdbt.process_0/d/*"):
        file.write_bytes(file.read_bytes()[:100])
    snapshot = open_path(folder)
    assert unreadable(snapshot) == {"large"}
    assert_holds(snapshot, without(EXPECTED["standard"], {"large"}))
    assert "bytes are missing" in snapshot.damage[0]


def test_a_broken_chunk_is_an_error_that_names_the_array(tmp_path):
    folder = copied("plain_zarr", tmp_path)
    (folder / "large/0.0").write_bytes(b"broken")
    with pytest.raises(Error, match=r"'large' in .* is damaged") as caught:
        open_path(folder).entries["large"].array.values()
    assert "source locations" not in str(caught.value)


def test_a_missing_manifest_is_named(tmp_path):
    folder = copied("standard", tmp_path)
    (folder / "manifest.ocdbt").unlink()
    with pytest.raises(Error, match="lacks the file manifest"):
        open_path(folder)


def test_a_checkpoint_that_was_saved_again_is_noticed(tmp_path):
    folder = copied("plain_zarr", tmp_path)
    array = open_path(folder).entries["large"].array
    array.values()
    folder.rename(tmp_path / "old")
    copied("plain_zarr", tmp_path)
    with pytest.raises(SourceChanged):
        array.values()


def test_without_tensorstore_the_error_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorstore", None)
    for name in ("standard", "manager/3"):
        with pytest.raises(Error, match='pip install "tensorstore>='):
            open_path(HERE / name)


def test_a_checkpoint_in_an_archive_must_be_unpacked(tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.add(HERE / "standard", "standard")
    with pytest.raises(Error, match="unpack or download it first"):
        open_path(tmp_path / "a.tar")


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.sampled_from(["standard", "plain_zarr", "plain_zarr3"]), st.data())
def test_a_spoiled_file_gives_a_snapshot_or_an_error(tmp_path_factory, name, data):
    folder = copied(name, tmp_path_factory.mktemp("spoiled"))
    files = sorted(path for path in folder.rglob("*") if path.is_file() and path.stat().st_size)
    file = files[data.draw(st.integers(0, len(files) - 1))]
    file.write_bytes(data.draw(spoiled(file.read_bytes())))
    assert_survives(folder)
