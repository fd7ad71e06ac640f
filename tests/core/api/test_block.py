import metatensor
import ml_dtypes
import numpy as np
import pytest
import torch

import tensorloupe
from tensorloupe import Block, Error
from tests.metatensors import DTYPES, assert_same, real_block

ATOMS, N = {"atom": [4, 5]}, {"n": range(3)}
VALUES = np.arange(6.0).reshape(2, 3)


def ours(real):
    gradients = {parameter: ours(gradient) for parameter, gradient in real.gradients()}
    return Block(real.values, real.samples, real.components, real.properties, gradients)


@pytest.mark.parametrize("dtype", DTYPES)
def test_metatensor_loads_what_is_saved(tmp_path, dtype):
    block, path = ours(real_block(dtype)), tmp_path / "saved.mts"
    assert_same(block, real_block(dtype))
    block.save(path)
    assert path.read_bytes() == block.save_buffer()
    for use_numpy in (False, True):
        assert_same(block, metatensor.load_block(path, use_numpy=use_numpy))


@pytest.mark.parametrize(
    "values", [np.asfortranarray(VALUES), VALUES.astype(">f8"), torch.tensor(VALUES.T.copy()).T]
)
def test_any_layout_in_memory_is_saved_right(values):
    loaded = metatensor.io.load_block_buffer(Block(values, ATOMS, [], N).save_buffer())
    np.testing.assert_array_equal(loaded.values, VALUES)


def test_a_gradient_and_an_empty_block_are_saved_as_blocks():
    empty = Block(np.zeros((0, 3)), {"atom": []}, [], N)
    for block in (ours(real_block()).gradient("positions"), empty):
        assert_same(block, metatensor.io.load_block_buffer(block.save_buffer()))


def test_a_type_that_metatensor_lacks_leaves_no_file(tmp_path):
    with pytest.raises(Error, match="cannot hold bfloat16"):
        Block(VALUES.astype(ml_dtypes.bfloat16), ATOMS, [], N).save(tmp_path / "no.mts")
    assert not list(tmp_path.iterdir())


def test_a_block_is_not_saved_over_its_file_and_a_copy_outlives_it(tmp_path):
    path = tmp_path / "source.mts"
    real_block().save(path)
    with tensorloupe.open(path) as snapshot:
        with pytest.raises(Error, match="never written over"):
            snapshot.blocks["block"].save(path)
        copy = snapshot.blocks["block"].copy()
    assert_same(copy, real_block())


def test_a_block_replaces_a_file_of_another_kind_only_by_force(tmp_path):
    block, path = ours(real_block()), tmp_path / "model.npz"
    np.savez(path, w=VALUES)
    with pytest.raises(Error, match="force=True"):
        block.save(path)
    np.testing.assert_array_equal(np.load(path)["w"], VALUES)
    block.save(path, force=True)
    Block(VALUES, ATOMS, [], N).save(path)
    np.testing.assert_array_equal(metatensor.load_block(path).values, VALUES)


def test_a_block_shares_its_values_and_a_copy_does_not():
    values = VALUES.copy()
    block = Block(values, ATOMS, [], N)
    copy = block.copy()
    values[0, 0] = 9
    assert (block.values[0, 0].item(), copy.values[0, 0].item()) == (9, 0)
    assert (block.dtype, block.device, len(block.samples)) == (np.float64, "cpu", 2)
    assert block.samples == copy.samples != block.properties


def test_blocks_in_memory_are_a_source(tmp_path):
    real = real_block()
    real.save(tmp_path / "real.mts")
    assert tensorloupe.compare(tmp_path / "real.mts", ours(real)).verdict == "identical"
    snapshot = tensorloupe.open({"target": {"energy": ours(real)}, "w": VALUES})
    assert list(snapshot.blocks) == ["target.energy"]
    assert_same(snapshot.blocks["target.energy"], real)


def test_a_gradient_that_it_lacks_is_none():
    block = ours(real_block())
    assert block.gradient("cell") is None
    assert block.gradient("positions").samples.names[0] == "sample"


@pytest.mark.parametrize(
    ("samples", "told"),
    [
        ({"atom": [1, 2, 3]}, r"labels call for \(3, 3\)"),
        ({"atom": [1, 1]}, "atom=1 twice"),
        ({"atom": [0.5, 1]}, "integers"),
        ({"atom": [0, 2**31]}, "32 bits"),
        ({"an atom": [0, 1]}, "identifiers"),
        ({"a": [0, 1], "b": [0]}, "one length"),
        ({}, "one list"),
        ([0, 1], "not labels"),
    ],
)
def test_bad_labels_are_refused(samples, told):
    with pytest.raises(Error, match=told):
        Block(VALUES, samples, [], N)


@pytest.mark.parametrize(
    ("components", "told"),
    [([{"a": [0], "b": [0]}, {"c": [0]}], "one name"), ([{"a": [0]}, {"a": [0]}], "same name")],
)
def test_bad_components_are_refused(components, told):
    with pytest.raises(Error, match=told):
        Block(VALUES.reshape(2, 1, 1, 3), ATOMS, components, N)


@pytest.mark.parametrize(
    ("change", "told"),
    [
        ({"samples": ATOMS}, "'sample' as the first"),
        ({"samples": {"sample": [0, 2]}}, "outside"),
        ({"properties": {"n": [2, 1, 0]}}, "properties"),
        ({"values": VALUES, "components": []}, "components"),
        ({"values": np.ones((2, 1, 3), np.float32)}, "float64"),
    ],
)
def test_a_gradient_must_fit_its_block(change, told):
    parts = {"values": VALUES[:, None], "components": [{"m": [0]}], "properties": N}
    gradient = Block(**{**parts, "samples": {"sample": [0, 1]}, **change})
    with pytest.raises(Error, match=told):
        Block(**parts, samples=ATOMS, gradients={"positions": gradient})
