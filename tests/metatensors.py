"""Blocks made by metatensor itself."""

import numpy as np
from metatensor import Labels, TensorBlock, TensorMap

DTYPES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16"]


def real_block(dtype="f8", seed=0):
    """With a gradient, which has one of its own."""
    rng = np.random.default_rng(seed)
    mu, xyz = Labels("o3_mu", np.array([[-1], [0], [1]])), Labels.range("xyz", 3)
    properties = Labels(["l", "n"], np.array([[0, 5], [0, 7], [1, 5], [1, 7], [2, 5]]))

    def block(names, samples, components):
        values = rng.uniform(0, 100, (len(samples), *map(len, components), 5))
        values = values > 50 if dtype == "?" else values.astype(dtype)
        return TensorBlock(values, Labels(names, np.array(samples)), components, properties)

    top = block(["system", "atom"], [[0, 10], [0, 11], [3, 10], [3, 12]], [mu])
    positions = block(["sample", "atom"], [[0, 11], [3, 10]], [xyz, mu])
    positions.add_gradient("strain", block(["sample"], [[1]], [Labels.range("abc", 2), xyz, mu]))
    top.add_gradient("positions", positions)
    return top


def real_map():
    keys = Labels(["o3_lambda", "center_type"], np.array([[1, 6], [0, -1]]))
    tensor = TensorMap(keys, [real_block(seed=1), real_block(seed=2)])
    tensor.set_info("unit", "eV")
    return tensor


def assert_same(block, real):
    """One of our blocks, and one of metatensor's."""
    np.testing.assert_array_equal(block.values.numpy(), np.asarray(real.values), strict=True)
    axes = ([each.samples, *each.components, each.properties] for each in (block, real))
    for ours, theirs in zip(*axes, strict=True):
        assert list(ours.names) == theirs.names
        np.testing.assert_array_equal(ours.values, np.asarray(theirs.values), strict=True)
    assert sorted(block.gradient_list()) == sorted(real.gradients_list())
    for parameter, gradient in block.gradients():
        assert_same(gradient, real.gradient(parameter))
