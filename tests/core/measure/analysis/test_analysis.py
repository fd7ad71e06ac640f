import json
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import scipy.linalg
import scipy.stats

from tensorloupe import Error, Tensor
from tensorloupe.engine.job import Cancelled, Job
from tensorloupe.measure.analysis import analyze, census
from tests.arrays import Watched, on_disk, tensor_of

MANUAL = Path(__file__).parents[4] / "docs" / "reference" / "analysis.md"
LARGEST = np.finfo(float).max
TYPES = "bool int4 int8 uint16 int64 uint64 float8_e4m3fn float4_e2m1fn bfloat16 float16 complex64"


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def analysis_of(values, gradients=None):
    analysis = Tensor(values).analyze(gradients)
    json.dumps(analysis.to_dict(), allow_nan=False)
    return analysis


def hold_to_scipy(analysis, values):
    reals = np.abs(values.astype(complex)) if values.dtype.kind == "c" else values.astype(float)
    finite = reals[np.isfinite(reals)]
    seen, information = analysis.distribution, analysis.information
    assert not seen.estimated + information.estimated
    wanted = np.percentile(finite, list(seen.percentiles))
    assert list(seen.percentiles.values()) == pytest.approx(wanted, rel=1e-9)
    assert seen.median == pytest.approx(np.median(finite), rel=1e-12)
    assert seen.skewness == pytest.approx(scipy.stats.skew(finite), rel=1e-9)
    assert seen.excess_kurtosis == pytest.approx(scipy.stats.kurtosis(finite), rel=1e-9)
    entropy = scipy.stats.entropy(np.histogram(finite, 256)[0], base=2)
    assert (information.entropy, information.perplexity) == pytest.approx((entropy, 2**entropy))
    assert information.distinct_count == np.unique(finite).size
    assert information.distinct_share == np.unique(finite).size / finite.size
    distances = np.abs(finite - np.median(finite))
    spread = min(finite.std(), 1.4826 * np.median(distances[distances > 0]))
    assert seen.outlier_count == (distances > 6 * spread).sum()


@pytest.mark.parametrize("name", TYPES.split())
def test_every_type_agrees_with_scipy(name):
    values = (normal(30, 20) * 2 + 1).clip(0, 6) * (1 - 2j if name == "complex64" else 1)
    values = values.astype(np.dtype(name))
    analysis = analysis_of(values)
    hold_to_scipy(analysis, values)
    wide = values.astype(complex if name == "complex64" else float)
    assert analysis.spectrum.singular_values == pytest.approx(scipy.linalg.svdvals(wide))


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
def test_outliers_are_placed_across_chunks_and_beside_nan(tmp_path, order):
    values = normal(300, 40, 50)
    values[17] *= 3.5
    values[:, 2, 9] *= 5
    values[299, 39, 1], values[0, 5, 6], values[0, 0, :2] = -900, 400, (np.nan, np.inf)
    analysis = analyze(on_disk(tmp_path / "w", values, order=order))
    hold_to_scipy(analysis, values)
    assert (analysis.nan_count, analysis.inf_count, analysis.spectrum) == (1, 1, None)
    seen = analysis.distribution
    listed = [(outlier.index, outlier.value) for outlier in seen.outliers]
    assert listed[:2] == [((299, 39, 1), -900), ((0, 5, 6), 400)]
    assert len(listed) == 20
    assert all(values[index] == value for index, value in listed)
    matrix = np.nan_to_num(values.astype(float), posinf=0).reshape(300, -1)
    for lines, axis in ((seen.outlier_rows, 1), (seen.outlier_columns, 0)):
        norms = np.linalg.norm(matrix, axis=axis)
        ratios = norms / np.median(norms)
        assert lines.count == (ratios > 3).sum() == 3
        assert [line.index for line in lines.largest] == np.argsort(-ratios)[:3].tolist()
        assert [line.ratio for line in lines.largest] == pytest.approx(np.sort(ratios)[:-4:-1])


def test_an_outlier_hides_no_other_and_pruning_makes_none():
    found = analysis_of(np.array([1, 2, 3, 4, 5, 1000, 1e30])).distribution.outliers
    assert [outlier.index for outlier in found] == [(6,), (5,)]
    weights = normal(100, 100)
    assert not analysis_of(weights * (np.abs(weights) > 0.7)).distribution.outlier_count


@pytest.mark.parametrize("ordered", [False, True])
def test_estimates_keep_within_the_stated_errors(monkeypatch, ordered):
    monkeypatch.setattr(census, "KEPT_VALUES", 2**14)
    values = np.tile(np.exp(normal(400_000)), 2)
    values = np.sort(values) if ordered else values
    analysis = analysis_of(values)
    seen, information = analysis.distribution, analysis.information
    assert seen.estimated == ("median", "percentiles", "outlier_count")
    for percent, value in seen.percentiles.items():
        assert 100 * (values < value).mean() == pytest.approx(percent, abs=0.05)
    assert information.estimated == ("distinct_count", "distinct_share")
    assert information.distinct_count == pytest.approx(np.unique(values).size, rel=0.03)
    assert seen.skewness == pytest.approx(scipy.stats.skew(values.astype(float)))


def test_sixteen_bit_values_are_exact_at_any_size(monkeypatch):
    monkeypatch.setattr(census, "KEPT_VALUES", 2**10)
    values = normal(500_000).astype(ml_dtypes.bfloat16).astype(np.float32)
    hold_to_scipy(analysis_of(values), values)


@pytest.mark.parametrize(
    ("values", "name", "bits"),
    [
        (normal(999), "float32", 32),
        (normal(999).astype(float), "float32", 32),
        (normal(999).astype(ml_dtypes.bfloat16).astype(np.float32), "bfloat16", 16),
        (normal(999).astype(np.float16).astype(np.float32), "float16", 16),
        (np.append(np.ones(200_000, np.float32), np.float32(0.1)), "float32", 32),
        (np.float32([0, 1]), "bool", 1),
        (np.float32([0, -np.inf]), "float8_e5m2", 8),
        (np.int64([0, 50_256]), "uint16", 16),
        (np.int32([-8, 7]), "int4", 4),
        (np.uint64([2**64 - 1]), "uint64", 64),
        (np.complex64([1]), None, None),
    ],
)
def test_the_bits_used_are_those_of_the_narrowest_type_that_loses_nothing(values, name, bits):
    information = analysis_of(values).information
    assert (information.narrowest_type, information.bits_used) == (name, bits)


def test_losses_are_those_of_real_casts():
    powers = np.float32(2.0 ** np.arange(-149, 128))
    ties = np.float32([464, 61440, 65520, 2.0**128 - 2.0**119])
    edges = np.concatenate([powers, ties])
    values = np.concatenate([edges, -np.nextafter(edges, 0), np.nextafter(edges, np.inf)])
    for name, loss in analysis_of(np.append(values, [np.inf, np.nan])).stability.casts.items():
        with np.errstate(over="ignore"):
            cast = values.astype(np.dtype(name)).astype(float)
        assert loss.overflow_count == (~np.isfinite(cast)).sum() > 0
        assert loss.flushed_count == ((cast == 0) & (values != 0)).sum() > 0


@pytest.mark.parametrize(
    ("size", "status"), [(1e-9, "vanishing"), (0.5, "stable"), (60, "exploding")]
)
def test_gradient_stability_comes_from_the_gradients(size, status):
    weights = np.full((2, 2), 4.0)
    seen = analysis_of(weights, np.full(4, size)).gradient_stability
    assert seen.status == status
    assert (seen.l2_norm, seen.relative_norm) == pytest.approx((2 * size, size / 4))
    assert seen.casts["float16"].flushed_count == 4 * (status == "vanishing")
    assert analysis_of(weights).gradient_stability is None


def test_bad_gradients():
    seen = analysis_of(np.zeros(2), np.array([1, np.nan])).gradient_stability
    assert (seen.status, seen.nan_count, seen.relative_norm) == ("not_finite", 1, None)
    with pytest.raises(Error, match="have 3 values, but the tensor has 2"):
        analysis_of(np.zeros(2), np.zeros(3))
    with pytest.raises(Error, match="not numbers"):
        analysis_of(np.zeros(1), np.array(["a"]))


@pytest.mark.parametrize("values", [np.zeros((0, 3)), np.array([["a"]]), np.full((2, 2), np.nan)])
def test_without_finite_numbers_nothing_is_defined(values):
    document = analysis_of(values).to_dict()
    assert {name for name, part in document.items() if part is None} == {
        "distribution",
        "spectrum",
        "information",
        "stability",
        "gradient_stability",
    }


@pytest.mark.parametrize("shape", [(), (200_000,), (1, 7, 1)])
def test_a_constant_has_no_shape_and_a_line_no_spectrum(shape):
    analysis = analysis_of(np.full(shape, 0.1))
    seen = analysis.distribution
    assert (seen.median, seen.outlier_count, analysis.information.entropy) == (0.1, 0, 0)
    assert seen.skewness is seen.excess_kurtosis is seen.outlier_rows is analysis.spectrum is None


@pytest.mark.parametrize("factor", [2.0**-1000, 2.0**1000])
def test_extreme_magnitudes_change_no_ratio(factor):
    values = normal(20, 30).astype(float) ** 3
    plain, scaled = analysis_of(values), analysis_of(values * factor)
    assert scaled.distribution.excess_kurtosis == pytest.approx(plain.distribution.excess_kurtosis)
    assert scaled.distribution.outlier_count == plain.distribution.outlier_count > 0
    assert scaled.spectrum.stable_rank == pytest.approx(plain.spectrum.stable_rank)
    assert scaled.spectrum.spectral_norm / factor == pytest.approx(plain.spectrum.spectral_norm)


@pytest.mark.parametrize(
    ("values", "small"),
    [
        (np.int64([0, 1, 2, 9]) + 2**62, [0, 1, 2, 9]),
        (np.int64([-(2**63), 2**63 - 1, 2**63 - 1, 0]), [-1, 1, 1, 0]),
        (np.array([-LARGEST, LARGEST, LARGEST, 0]), [-1, 1, 1, 0]),
    ],
)
def test_the_ends_of_a_type_cost_no_digits(values, small):
    analysis = analysis_of(values.reshape(2, 2))
    assert analysis.distribution.skewness == pytest.approx(scipy.stats.skew(small))
    assert analysis.information.distinct_count == len(set(small))


def test_progress_is_complete_and_cancelling_stops_the_reading():
    values, job = normal(2000, 200), Job()
    whole = Watched(values)
    analyze(whole, None, job)
    assert job.done == job.total == whole.values_read
    for reads in (1, len(whole.regions)):
        job = Job()
        array = Watched(values)
        array.on_read = lambda a=array, j=job, n=reads: len(a.regions) == n and j.cancel()
        with pytest.raises(Cancelled):
            analyze(array, None, job)
        assert len(array.regions) == reads


def test_a_view_of_a_file_is_analysed_as_its_values(tmp_path):
    values = normal(12, 10, 6)
    view = tensor_of(on_disk(tmp_path / "w", values)).transpose()[::-1, 2:]
    assert view.analyze() == analysis_of(values.T[::-1, 2:].copy())


def test_the_manuals_examples_give_what_it_shows_without_numba_or_scipy():
    program = (
        "import doctest, sys; sys.modules.update(numba=None, scipy=None);"
        "print(*doctest.testfile(sys.argv[1], module_relative=False, encoding='utf-8'))"
    )
    done = subprocess.run([sys.executable, "-c", program, MANUAL], capture_output=True, text=True)
    assert done.stdout.startswith("0 "), done.stdout + done.stderr
    assert int(done.stdout.split()[1]) > 5
