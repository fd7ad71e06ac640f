import math
from functools import reduce

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tensorloupe import TensorStats
from tensorloupe.engine.chunks import CHUNK_VALUES
from tensorloupe.measure.statistics.summary import summarize
from tensorloupe.tensor.arrays.memory import InMemory
from tests.arrays import on_disk
from tests.oracle import (
    NUMBERS,
    REALS,
    assert_stats,
    every_pattern,
    exact_stats,
    near,
    numpy_stats,
    vectors,
    weights,
    wide,
)

NARROW = [name for name in REALS if np.dtype(name).itemsize <= 2]
EDGES = [0, 1, 31, 4095, 4096, CHUNK_VALUES - 1, CHUNK_VALUES, 2 * CHUNK_VALUES + 36]


@pytest.mark.parametrize("name", NUMBERS)
@settings(max_examples=30)
@given(data=st.data(), count=st.integers(0, 40))
def test_statistics_agree_with_exact_arithmetic_whole_or_merged(name, data, count):
    values = data.draw(vectors(name, count))
    cuts = sorted(data.draw(st.lists(st.integers(0, count), max_size=3)))
    merged = reduce(TensorStats.merge, map(TensorStats.of, np.split(values, cuts)))
    for stats in TensorStats.of(values), merged:
        assert_stats(stats, exact_stats(values), magnitudes="complex" in name)


@pytest.mark.parametrize("name", NARROW)
def test_every_bit_pattern_of_a_narrow_type_is_measured(name):
    values = every_pattern(name)
    for part in values, values[np.isfinite(wide(values))]:
        assert_stats(TensorStats.of(part), numpy_stats(part))


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float32", "float64", "int8", "int64"])
@pytest.mark.parametrize("size", [4095, 4096, 4097, CHUNK_VALUES, 2 * CHUNK_VALUES + 1])
def test_sizes_around_blocks_and_chunks_agree_with_numpy(tmp_path, name, size):
    values = (weights(size) * 9 + np.linspace(-20, 50, size)).astype(name)
    summary = summarize(on_disk(tmp_path / "values", values))
    assert_stats(summary.stats, numpy_stats(values))
    assert (summary.min_at, summary.max_at) == (wide(values).argmin(), wide(values).argmax())


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float32", "float64", "float8_e5m2"])
@pytest.mark.parametrize("planted", [np.nan, np.inf, -np.inf])
def test_a_single_non_finite_value_is_found_anywhere(name, planted):
    clean = weights(EDGES[-1] + 1, name)
    for at in EDGES:
        values = clean.copy()
        values[at] = planted
        summary = summarize(InMemory(values))
        assert (summary.nan_at, summary.inf_at) == ((at, None) if np.isnan(planted) else (None, at))
        assert_stats(summary.stats, numpy_stats(values))


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 2, 0)])
def test_positions_are_row_major_and_the_first_however_the_values_are_stored(tmp_path, order):
    values = weights((70, 90, 110))
    values[69, 0, 0] = values[3, 89, 109] = np.nan
    values[60, 1, 1] = values[5, 80, 100] = 99
    summary = summarize(on_disk(tmp_path / "values", values, order=order))
    assert (summary.nan_at, summary.max_at) == (np.isnan(values).argmax(), np.nanargmax(values))
    assert_stats(summary.stats, numpy_stats(values))


@pytest.mark.parametrize(
    ("name", "centre"),
    [("float32", 2**23), ("float64", 2**52), ("int32", 2**31 - 9), ("uint64", 2**64 - 9)],
)
def test_a_small_spread_far_from_zero_keeps_its_digits(name, centre):
    steps = np.random.default_rng(0).integers(0, 4, 3 * CHUNK_VALUES + 5)
    stats = TensorStats.of(steps.astype(name) + np.array(centre, name))
    assert (stats.min, stats.max) == (centre, centre + 3)
    assert stats.std == near(steps.std())


@pytest.mark.parametrize("exponent", [-1000, -400, 400, 1000])
def test_squares_neither_overflow_nor_vanish(exponent):
    values = weights(CHUNK_VALUES + 9, "float64")
    stats = TensorStats.of(np.ldexp(values, exponent))
    assert stats.std == near(math.ldexp(values.std(), exponent))
    assert stats.l2_norm == near(math.ldexp(np.linalg.norm(values), exponent))


def test_an_outlier_in_first_place_does_not_blur_the_mean():
    values = np.zeros(10**7, np.float32)
    values[0] = 1e6
    assert TensorStats.of(values).mean == near(0.1, rel=5e-11)


def test_a_mean_may_drift_across_the_whole_range_of_float64():
    parts = [np.array(part) for part in ([-1.7e308], [0.0] * 30, [0.0] + [1.7e307] * 9)]
    parts += [np.array([0.0] + [2e307] * 400)]
    merged = reduce(TensorStats.merge, map(TensorStats.of, parts))
    assert_stats(merged, exact_stats(np.concatenate(parts)))


@pytest.mark.parametrize("name", ["float32", "float64", "bfloat16", "complex64"])
def test_a_constant_has_its_own_mean_and_no_spread(name):
    stats = TensorStats.of(np.full(CHUNK_VALUES + 77, 0.1, name))
    assert (stats.mean, stats.std) == (stats.min, 0)


def test_the_derived_figures_follow_their_definitions():
    stats = TensorStats.of([0.0, -4.0, 3.0, np.nan, 0.0])
    assert stats.sample_std == near(np.std([0, -4, 3, 0], ddof=1))
    assert (stats.l1_norm, stats.max_abs, stats.sparsity) == (7, 4, 0.4)
    assert TensorStats.of(np.array([-128], np.int8)).max_abs == 128
    assert TensorStats.of(np.float32(2)).sample_std is None


@pytest.mark.parametrize("values", [np.zeros((0, 3)), np.array(["a", "b"]), np.array([b"a"])])
def test_without_numbers_every_figure_is_undefined(values):
    stats = TensorStats.of(values)
    assert stats.count == values.size
    assert {stats.min, stats.mean, stats.std, stats.max_abs, stats.sparsity} == {None}
    assert not stats.has_anomaly(warmed_up=True)


@pytest.mark.parametrize(
    ("values", "word"),
    [
        ([0.0, 1.0], None),
        ([1e6, 1e6 - 1], None),
        ([-1e4, 1e4], None),
        ([1.0, np.nan], "NaN"),
        ([1.0, -np.inf], "Inf"),
        ([-1e6 - 1, -1e6], "magnitude"),
        ([-1e4 - 1, 1e4], "standard deviation"),
    ],
)
def test_an_anomaly_says_which_it_is(values, word):
    stats = TensorStats.of(values)
    assert stats.has_anomaly() == (word is not None)
    assert word in stats.anomaly_description() if word else stats.anomaly_description() is None


def test_vanishing_is_an_anomaly_only_once_warmed_up():
    stats = TensorStats.of([-9e-7, 9e-7])
    assert (stats.is_vanishing(), stats.has_anomaly()) == (True, False)
    assert "vanishing" in stats.anomaly_description(warmed_up=True)
    assert not TensorStats.of([-2e-6, 2e-6]).has_anomaly(warmed_up=True)


def test_statistics_put_together_from_their_figures_merge_as_measured_ones_do():
    a, b = np.array([4.0, 5.0, 9.0]), np.array([-20.0, 30.0])
    given = TensorStats(count=3, finite_count=3, min=4.0, max=9.0, mean=a.mean(), std=a.std())
    merged, both = given.merge(TensorStats.of(b)), np.concatenate([a, b])
    assert (merged.mean, merged.std) == pytest.approx((both.mean(), both.std()))
