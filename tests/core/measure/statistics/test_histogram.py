import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tensorloupe.engine.job import Job
from tensorloupe.measure.statistics.histogram import (
    bins_over,
    histogram,
    histogram_of_sample,
    robust_range,
)
from tests.arrays import Watched
from tests.oracle import weights


def check_counts(values, logarithmic):
    bins = bins_over(*robust_range(values, logarithmic=logarithmic), logarithmic=logarithmic)
    edges = bins.edges
    assert np.isfinite(edges).all() and (np.diff(edges) > 0).all() and edges.size < 256
    kept = values.astype(np.float64)
    kept = kept[np.isfinite(kept)]
    kept = np.abs(kept[kept != 0]) if logarithmic else kept
    under = [np.count_nonzero(kept < edge) for edge in edges]
    for result in histogram(Watched(values), bins, Job()), histogram_of_sample(values, bins):
        assert result.counts.tolist() == np.diff(under).tolist()
        assert result[2:] == (under[0], kept.size - under[-1], values.size - kept.size)


@given(st.lists(st.floats(), max_size=40), st.booleans())
@example([1e308], True)
@example([5e-324], True)
@example([-1.7e308, 1.7e308], False)
def test_counts_are_exact_for_any_floats(values, logarithmic):
    check_counts(np.array(values), logarithmic)


@pytest.mark.parametrize("logarithmic", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "int8", "int64", "bool"])
def test_counts_are_exact_across_chunks_in_every_type(dtype, logarithmic):
    check_counts(np.random.default_rng(0).normal(0, 9, 300_000).astype(dtype), logarithmic)


def test_one_outlier_does_not_stretch_the_range():
    values = weights(1000)
    low, high = robust_range(np.append(values, 1e9), logarithmic=False)
    assert high - low < 2 * np.ptp(values)


def test_each_small_integer_has_a_bin_of_its_own():
    assert bins_over(-1, 1, logarithmic=False, integral=True).edges.tolist() == [
        -1.5,
        -0.5,
        0.5,
        1.5,
    ]
