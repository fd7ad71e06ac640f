"""The kernels' shortcuts, each on both sides of its condition."""

import os
import subprocess
import sys

import numpy as np
import pytest

from tensorloupe.engine.chunks import BUFFER_BYTES
from tensorloupe.engine.runner import run_fold
from tensorloupe.measure.difference.fold import Bounds, DifferenceFold
from tensorloupe.measure.difference.row_changes import RowwiseDifferenceFold, row_distances
from tensorloupe.measure.statistics.summary import summarize
from tensorloupe.storage.base import BytesStorage
from tensorloupe.tensor.arrays.memory import InMemory
from tensorloupe.tensor.arrays.strided import stored
from tensorloupe.tensor.encodings import plain
from tests.oracle import assert_stats, near, numpy_stats, weights, wide

NARROW = ["bfloat16", "float16", "float32"]


def at_offset(values, offset):
    storage = BytesStorage("values", bytes(offset) + values.tobytes())
    return stored(storage, offset, plain(values.dtype), values.shape)


@pytest.mark.parametrize("name", NARROW)
@pytest.mark.parametrize("mean", [-1000, -4, 0, 3.8, 3.9, 100])
def test_the_spread_keeps_its_digits_at_any_distance_from_zero(name, mean):
    values = (np.random.default_rng(0).normal(size=10_007) + mean).astype(name)
    summary = summarize(InMemory(values))
    assert_stats(summary.stats, numpy_stats(values))
    assert summary.stats.std == near(wide(values).std(), rel=1e-13)
    assert (summary.min_at, summary.max_at) == (wide(values).argmin(), wide(values).argmax())


@pytest.mark.parametrize("name", NARROW)
def test_zeros_of_either_sign_are_zeros_and_equal(name):
    a, b = np.zeros(5000, name), np.zeros(5000, name)
    a[::2], b[::3] = -0.0, -0.0
    summary = summarize(InMemory(a))
    assert (summary.stats.zero_count, summary.min_at, summary.max_at) == (5000, 0, 0)
    assert run_fold(DifferenceFold(InMemory(a), InMemory(b))).changed.total == 0


@pytest.mark.parametrize("names", [*zip(NARROW, NARROW, strict=True), ("bfloat16", "float16")])
@pytest.mark.parametrize(("factor", "noise"), [(1, 0.01), (1, 0.99), (0, 1), (-1, 0), (1e-4, 0)])
def test_the_cosine_is_right_for_near_and_for_far_tensors(names, factor, noise):
    a = weights(20_011, names[0])
    b = (factor * wide(a) + noise * wide(weights(a.size, seed=1))).astype(names[1])
    found, x, y = run_fold(DifferenceFold(InMemory(a), InMemory(b))), wide(a), wide(b)
    assert found.cosine == near(x @ y / np.linalg.norm(x) / np.linalg.norm(y), rel=1e-13)
    assert found.changed.total == (x != y).sum()


@pytest.mark.parametrize("shape", [(5000, 3), (700, 577), (3, 9001)])
@pytest.mark.parametrize("planted", [1.0, np.nan])
def test_each_rows_distance_agrees_with_numpy(shape, planted):
    a, b = weights(shape, "bfloat16"), weights(shape, "bfloat16", seed=1)
    b[1, 1] = planted
    found = run_fold(RowwiseDifferenceFold(at_offset(a, 8), at_offset(b, 8)))
    squares = np.nansum((wide(b) - wide(a)).reshape(shape) ** 2, axis=1)
    np.testing.assert_allclose(row_distances(found, shape[0]), np.sqrt(squares), rtol=1e-13)
    assert found.l2_distance == near(np.sqrt(squares.sum()))


@pytest.mark.parametrize("name", NARROW)
@pytest.mark.parametrize("offset", [0, 3, 60])
def test_stored_values_give_the_same_bits_as_those_in_memory(name, offset):
    a = weights(BUFFER_BYTES // np.dtype(name).itemsize + 4133, name)
    b = weights(a.size, name, seed=1)
    b[-9] = np.inf
    here, there = (InMemory(a), InMemory(b)), (at_offset(a, offset), at_offset(b, 8))
    assert list(map(summarize, there)) == list(map(summarize, here))
    bounds = Bounds(0.01, 0.1)
    assert run_fold(DifferenceFold(*there, bounds)) == run_fold(DifferenceFold(*here, bounds))


_FIGURES = """
import numpy as np
from tensorloupe.measure.statistics.summary import summarize
from tensorloupe.tensor.arrays.memory import InMemory
patterns = np.random.default_rng(0).permutation(2**16).astype(np.uint16).view(np.float16)
for values in patterns, patterns[np.isfinite(patterns)], patterns[np.abs(patterns) < 1e-4]:
    print(summarize(InMemory(values)))
"""


def test_the_plainest_processor_gives_the_same_bits_as_this_one():
    """On x86-64 it has no instruction for float16, and registers of two float64."""
    plainest, this = (
        subprocess.check_output([sys.executable, "-c", _FIGURES], env=os.environ | processor)
        for processor in ({"NUMBA_CPU_NAME": "generic"}, {})
    )
    assert plainest == this
    assert b"finite_count=63488" in this
