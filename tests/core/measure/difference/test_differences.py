import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tensorloupe.engine.chunks import CHUNK_VALUES
from tensorloupe.engine.runner import run_fold
from tensorloupe.measure.difference.fold import DifferenceFold
from tensorloupe.measure.difference.subtraction import subtracted
from tensorloupe.tensor.arrays.memory import InMemory
from tests.arrays import on_disk
from tests.oracle import (
    REALS,
    every_pattern,
    exact_difference,
    flip_bit,
    near,
    vectors,
    weights,
    wide,
)

EDGES = [0, 31, 4095, 4096, CHUNK_VALUES - 1, CHUNK_VALUES, 2 * CHUNK_VALUES + 36]
MIXED = [
    *(("float32", "bfloat16"), ("float16", "float32"), ("float32", "float8_e4m3fn")),
    *(("int64", "uint64"), ("int64", "float64"), ("int8", "uint8"), ("bool", "int64")),
]


def difference(a, b):
    return run_fold(DifferenceFold(InMemory(np.asarray(a)), InMemory(np.asarray(b))))


@pytest.mark.parametrize(("first", "second"), [(name, name) for name in REALS] + MIXED)
@settings(max_examples=25)
@given(data=st.data(), count=st.integers(0, 20))
def test_figures_agree_with_exact_arithmetic(first, second, data, count):
    a, b = data.draw(vectors(first, count)), data.draw(vectors(second, count)).copy()
    if first == second:
        b[: count // 2] = a[: count // 2]
    found, expected = difference(a, b), exact_difference(a, b)
    assert found.changed == (len(expected["changed"]), min(expected["changed"], default=None))
    if expected["max_abs"] is None or "float" not in first + second:
        assert found.max_abs == expected["max_abs"]
    elif expected["max_abs"] < 1e308:
        assert found.max_abs == near(float(expected["max_abs"]), rel=1e-15)
    in_range = all(norm == 0 or 1e-300 < norm < 1e308 for norm in expected["norms"])
    if in_range and expected["rel_l2"] != math.inf:
        assert found.rel_l2 == near(expected["rel_l2"])
        assert found.cosine == near(expected["cosine"], scale=1)


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_the_kernels_decode_every_finite_16_bit_pattern(name):
    values = every_pattern(name)
    values = values[np.isfinite(wide(values))]
    single = values.astype(np.float32)
    found = difference(*((values, single) if name == "float16" else (single, values)))
    assert (found.finite_count, found.changed.total) == (values.size, 0)


@pytest.mark.parametrize(
    "name", ["float16", "bfloat16", "float32", "float64", "float8_e4m3fn", "int8", "int64"]
)
def test_one_changed_bit_is_found_anywhere(name):
    a = (weights(EDGES[-1] + 1) * 20).astype(name)
    for at in EDGES:
        b = flip_bit(a, at)
        found = difference(a, b)
        assert (found.changed, found.max_at) == ((1, at), at)
        assert found.max_abs == abs(wide(b)[at] - wide(a)[at])
        assert found.rel_l2 == near(found.max_abs / np.linalg.norm(wide(a)))


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float32", "float64"])
def test_the_smallest_subnormal_differs_from_zero_but_minus_zero_does_not(name):
    a = np.array([1, 0, 0], name)
    found = difference(a, flip_bit(flip_bit(a, 1, 8 * a.itemsize - 1), 2))
    assert found.changed == (1, 2)
    assert found.max_abs > 0
    assert found.rel_l2 > 0


@pytest.mark.parametrize("whole", [-1, 1, -2049, 4095, -(2**52), 2**53])
def test_an_integer_differs_from_the_float_next_to_it(whole):
    neighbours = [np.nextafter(whole, -np.inf), whole, np.nextafter(whole, np.inf)]
    a, b = np.full(3, whole, np.int64), np.array(neighbours)
    assert subtracted(InMemory(a), InMemory(b)).values().tolist() == (b - whole).tolist()
    assert difference(a, b).changed == (2, 0)


def test_large_integers_are_subtracted_exactly():
    assert difference([2**63 - 1], [2**63 - 2]).max_abs == 1
    assert difference([2**53 + 1], [2.0**53]).changed.total == 1
    found = difference([1 - 2**63, -(2**63)], np.full(2, 2**64 - 1, np.uint64))
    assert (found.max_abs, found.max_at) == (2**64 - 1 + 2**63, 1)


def test_a_norm_beyond_float64_gives_no_made_up_ratio():
    found = difference([1.5e308] * 4, [1.4e308] * 4)
    assert found.changed.total == 4
    assert found.rel_l2 is None


@pytest.mark.parametrize("name", ["float32", "complex64", "complex128"])
def test_tensors_stored_in_different_orders_agree_with_numpy(tmp_path, name):
    a = weights((1100, 1300), name)
    b = a + weights(a.shape, name, seed=1) * (0.01 if name == "float32" else 0.01j)
    b[:700] = a[:700]
    b[900, 2] = b[800, 1299] = np.nan
    arrays = on_disk(tmp_path / "a", a, order=(1, 0)), on_disk(tmp_path / "b", b, swapped=True)
    found = run_fold(DifferenceFold(*arrays))
    assert found.changed == ((a != b).sum(), (a != b).argmax())
    assert found.new_nan == (2, np.isnan(b).argmax())
    assert found.max_at == np.nanargmax(np.abs(wide(b) - wide(a)))
    x, y = (wide(values)[np.isfinite(wide(b))] for values in (a, b))
    norm = np.linalg.norm
    assert found.rel_l2 == near(norm(y - x) / norm(x))
    assert found.mean_abs == near(np.abs(y - x).mean())
    assert found.cosine == near(np.vdot(x, y).real / norm(x) / norm(y))


def test_non_finite_values_are_told_apart_and_left_out_of_the_figures():
    nan, inf = np.nan, np.inf
    found = difference([nan, inf, 1, 1, inf, nan, 3], [nan, inf, nan, inf, -inf, 1, 5])
    assert (found.changed, found.new_nan, found.new_inf) == ((5, 2), (1, 2), (2, 3))
    assert (found.mended, found.shared_nan) == ((1, 5), (1, 0))
    assert (found.max_abs, found.max_at, found.rel_l2) == (2, 6, near(2 / 3))


def test_strings_are_compared_but_have_no_figures():
    found = difference(["a", "bb", "c"], np.array(["a", "bb", "ccc"], object))
    assert (found.changed, found.max_abs, found.rel_l2) == ((1, 2), None, None)
