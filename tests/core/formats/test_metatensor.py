import io
import zipfile

import metatensor
import numpy as np
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

import tensorloupe
from tensorloupe.formats.local import open_path
from tensorloupe.tensor.outline import outline, tree_order
from tests.metatensors import DTYPES, assert_same, real_block, real_map
from tests.mutating import assert_survives, spoiled


def rezipped(data, compression=zipfile.ZIP_STORED, change=lambda name, member: member):
    out = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(out, "w", compression) as new:
        for name in old.namelist():
            if (member := change(name, old.read(name))) is not None:
                new.writestr(name, member)
    return out.getvalue()


WAYS = {
    "native": lambda x: bytes(x.save_buffer()),
    "numpy": lambda x: bytes(x.save_buffer(use_numpy=True)),
    "compressed": lambda x: rezipped(bytes(x.save_buffer()), zipfile.ZIP_DEFLATED),
}
KEYS = ["o3_lambda=1,center_type=6", "o3_lambda=0,center_type=-1"]


@pytest.fixture
def saved(tmp_path):
    def save(data, name="saved.mts"):
        (tmp_path / name).write_bytes(data)
        return tmp_path / name

    return save


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("way", WAYS)
def test_a_block_is_read_with_its_labels_and_gradients(saved, way, dtype):
    real = real_block(dtype)
    with tensorloupe.open(saved(WAYS[way](real))) as snapshot:
        assert list(snapshot.blocks) == ["block"]
        assert_same(snapshot.blocks["block"], real)
        part = snapshot["block/values"][::-2, 1, 1:].numpy()
        np.testing.assert_array_equal(part, real.values[::-2, 1, 1:])


@pytest.mark.parametrize("way", WAYS)
def test_the_blocks_of_a_map_are_named_by_their_keys(saved, way):
    real = real_map()
    with tensorloupe.open(saved(WAYS[way](real), "older.npz")) as snapshot:
        assert list(snapshot.blocks) == KEYS
        for block, expected in zip(snapshot.blocks.values(), real.blocks(), strict=True):
            assert_same(block, expected)
        assert snapshot.metadata == {"unit": "eV"}
        assert not snapshot.damage


def test_the_tree_has_gradients_beneath_their_block(saved):
    with tensorloupe.open(saved(WAYS["native"](real_map()))) as snapshot:
        names = list(snapshot)
    root = outline([names[at] for at in tree_order(names)])
    assert [node.label for node in root.children] == KEYS[::-1]
    assert [node.label for node in root.children[0].children] == ["gradients/positions", "values"]


def test_one_block_of_a_map_can_be_taken_by_its_key(saved):
    real = real_map()
    with tensorloupe.open(f"{saved(WAYS['native'](real))}::{KEYS[1]}") as snapshot:
        assert_same(snapshot.blocks["block"], real.block(1))


def test_a_block_without_samples_opens(saved):
    none = metatensor.Labels.empty(["atom"])
    real = metatensor.TensorBlock(np.zeros((0, 2)), none, [], metatensor.Labels.range("n", 2))
    with tensorloupe.open(saved(WAYS["native"](real))) as snapshot:
        assert_same(snapshot.blocks["block"], real)


@pytest.mark.parametrize(
    "arrays",
    [
        {"values": np.eye(2), "samples": np.arange(2, dtype="i4"), "properties": np.arange(2)},
        {"values": np.eye(2), "samples": np.ones(2, "f4,f4"), "properties": np.ones(2, "i4,i4")},
        {"keys": np.arange(2), "blocks/0/values": np.eye(2)},
    ],
)
def test_an_npz_with_the_same_names_stays_an_npz(tmp_path, arrays):
    np.savez(tmp_path / "plain.npz", **arrays)
    snapshot = open_path(tmp_path / "plain.npz")
    assert (snapshot.format, snapshot.damage) == ("NumPy .npz", ())
    assert {name.split(".")[0] for name in snapshot.entries} == set(arrays)
    snapshot.close()


@pytest.mark.parametrize(
    ("lost", "told"),
    [
        ("blocks/0/", "lacks 1 of its 2 blocks"),
        ("blocks/0/values.npy", "blocks/0/values.npy"),
        ("blocks/0/samples.npy", "blocks/0/samples.npy"),
    ],
)
def test_a_broken_block_hides_no_other(saved, lost, told):
    real = real_map()
    data = rezipped(WAYS["native"](real), change=lambda n, m: None if n.startswith(lost) else m)
    with tensorloupe.open(saved(data)) as snapshot:
        assert told in snapshot.damage[0]
        assert list(snapshot.blocks) == KEYS[1:]
        assert_same(snapshot.blocks[KEYS[1]], real.block(1))


def test_values_are_listed_even_if_their_labels_do_not_fit(saved):
    def shorten(name, member):
        return member.replace(b"(4, )", b"(3, )") if name == "samples.npy" else member

    real = real_block()
    with tensorloupe.open(saved(rezipped(WAYS["native"](real), change=shorten))) as snapshot:
        assert "do not fit" in snapshot.damage[0]
        np.testing.assert_array_equal(snapshot["block/values"].numpy(), real.values)


@seed(4)
@settings(max_examples=150, deadline=None, database=None)
@given(data=st.data())
def test_a_spoiled_file_gives_a_snapshot_or_an_error(tmp_path_factory, data):
    whole = WAYS["native"](real_map())
    target = data.draw(st.sampled_from([None, *zipfile.ZipFile(io.BytesIO(whole)).namelist()]))
    path = tmp_path_factory.getbasetemp() / "spoiled.mts"
    path.write_bytes(
        rezipped(whole, change=lambda n, m: data.draw(spoiled(m)) if n == target else m)
        if target
        else data.draw(spoiled(whole))
    )
    assert_survives(path)
