from math import prod

import ml_dtypes
import numpy as np
import pytest
import scipy.linalg
import scipy.stats

from tensorloupe import Tensor
from tensorloupe.engine.job import Job
from tensorloupe.measure.analysis import analyze, singular_values
from tensorloupe.measure.analysis.low_rank import change_rank
from tensorloupe.report.text.analysis import change_sentence
from tensorloupe.tensor.arrays.foreign import as_array
from tensorloupe.tensor.regions import extent
from tests.arrays import Watched

BFLOAT16 = ml_dtypes.bfloat16
SIDE = 600


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def spectrum_of(values):
    return Tensor(values).analyze().spectrum


def effective_rank(values):
    return np.exp(scipy.stats.entropy(values))


@pytest.fixture
def scaled_down(monkeypatch):
    """Makes a small matrix take the ways of a large one."""
    monkeypatch.setattr(singular_values, "_BLOCK_VALUES", 50_000)
    monkeypatch.setattr(singular_values, "_EXACT_SIDE", 0)
    monkeypatch.setattr(singular_values, "_WIDTH", 32)


@pytest.mark.parametrize("shape", [(40, 40), (3000, 50), (50, 3000), (1, 16, 3, 5, 5)])
def test_exact_figures_are_scipys_and_come_from_bounded_reads(scaled_down, shape):
    values = normal(*shape).astype(np.float32)
    matrix = values.squeeze().reshape(len(values.squeeze()), -1).astype(float)
    array = Watched(values)
    spectrum, wanted = analyze(array).spectrum, scipy.linalg.svdvals(matrix)
    assert (spectrum.estimated, spectrum.matrix_shape) == ((), matrix.shape)
    assert spectrum.singular_values == pytest.approx(wanted, rel=1e-11)
    assert spectrum.spectral_norm == pytest.approx(np.linalg.norm(matrix, 2))
    assert spectrum.condition_number == pytest.approx(np.linalg.cond(matrix))
    assert spectrum.rank == np.linalg.matrix_rank(matrix)
    assert spectrum.effective_rank == pytest.approx(effective_rank(wanted))
    assert spectrum.stable_rank == pytest.approx((wanted**2).sum() / wanted[0] ** 2)
    assert max(prod(extent(region)) for region in array.regions) < 150_000


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64])
def test_the_rank_allows_for_the_types_rounding(dtype):
    values = (normal(70, 5) @ normal(5, 90, seed=1)).astype(dtype)
    assert spectrum_of(values).rank == np.linalg.matrix_rank(values) == 5


def test_a_long_side_costs_no_rank():
    values = (normal(50_000, 3) * [1, 1, 1e-3]).astype(np.float32)
    assert spectrum_of(values).rank == np.linalg.matrix_rank(values.astype(float)) == 3


def test_a_singular_matrix_has_no_condition_number():
    assert spectrum_of(np.ones((4, 4))).condition_number is None
    zero = spectrum_of(np.zeros((3, 4)))
    assert (zero.rank, zero.spectral_norm) == (0, 0)
    assert zero.condition_number is zero.effective_rank is zero.stable_rank is None


@pytest.mark.parametrize("decay", [0, 0.5, 1, 2])
@pytest.mark.parametrize("unit", [1, 1j])
def test_estimates_keep_within_the_stated_errors(scaled_down, decay, unit):
    values = normal(SIDE, SIDE) + unit * normal(SIDE, SIDE, seed=1)
    values /= np.arange(1, SIDE + 1) ** decay
    spectrum, wanted = spectrum_of(values), scipy.linalg.svdvals(values)
    assert "spectral_norm" in spectrum.estimated
    assert spectrum.singular_values == pytest.approx(wanted[:32], rel=0.03)
    assert spectrum.spectral_norm == pytest.approx(wanted[0], rel=0.01)
    assert spectrum.stable_rank == pytest.approx((wanted**2).sum() / wanted[0] ** 2, rel=0.02)
    assert spectrum.effective_rank == pytest.approx(effective_rank(wanted), rel=0.1)
    assert spectrum.rank is spectrum.condition_number is None


@pytest.mark.parametrize("rank", [0, 3, 100])
def test_the_randomized_method_finds_a_low_rank(scaled_down, rank):
    values = (normal(SIDE, rank) @ normal(rank, 700, seed=1)).astype(np.float32)
    spectrum = spectrum_of(values)
    assert "rank" in spectrum.estimated
    assert spectrum.rank == rank
    wanted = scipy.linalg.svdvals(values.astype(float))[:rank]
    assert spectrum.singular_values[:rank] == pytest.approx(wanted)


def weights(rows=200, columns=300):
    """With the loud rows, columns and single values of a trained layer."""
    values = 0.05 * normal(rows, columns, seed=7) * np.exp(0.5 * normal(rows, 1, seed=8))
    values[:, 11] *= 20
    values[3, 5], values[90, 40] = 17.3, -9.1
    return values.astype(np.float32)


def lora(rank, rows=200, columns=300):
    down = normal(rows, rank, seed=1) * np.geomspace(1, 0.2, rank)
    return (2e-3 / rank**0.5 * down @ normal(rank, columns, seed=2)).astype(np.float32)


def told(a, b):
    norm = np.linalg.norm(b.astype(float) - a.astype(float))
    return change_sentence(change_rank(as_array(a), as_array(b), norm, Job()))


@pytest.mark.parametrize("rank", [1, 16])
@pytest.mark.parametrize(
    ("base", "merged", "saved"),
    [
        ("float32", "float32", "float32"),
        ("bfloat16", "bfloat16", "bfloat16"),
        ("float32", "bfloat16", "float32"),
        ("float16", "float16", "float16"),
        ("bfloat16", "float32", "float32"),
    ],
)
def test_a_merged_loras_rank_shows_through_rounding(rank, base, merged, saved):
    a = weights().astype(base)
    b = (a.astype(np.float32) + lora(rank)).astype(merged).astype(saved)
    assert told(a, b) == (
        f"B − A has rank {rank}, as a merged LoRA leaves it. The rest is rounding to {merged}."
    )


def test_a_large_matrixs_lora_rank_is_marked_as_an_estimate(scaled_down):
    a = weights(SIDE, SIDE)
    assert "rank ≈ 8," in told(a.astype(BFLOAT16), (a + lora(8, SIDE, SIDE)).astype(BFLOAT16))


def test_a_rank_beyond_those_that_are_looked_for_is_not_ruled_out(scaled_down):
    a = weights(SIDE, SIDE)
    assert told(a, a + lora(SIDE // 3, SIDE, SIDE)).endswith("more cannot be told.")


def test_no_other_change_is_called_a_lora():
    a, noise = weights(), normal(200, 300, seed=3).astype(np.float32)
    assert told(a, a + 1e-3 * noise) == "B − A is not of low rank."
    assert told(a, a.astype(BFLOAT16)) == "B − A is no larger than rounding to bfloat16."
    assert told(a, a + lora(4) + 1e-5 * noise).startswith("Most of B − A lies in 4 directions")
    fading = (normal(200, 200) * 0.8 ** np.arange(200)) @ noise * 1e-3
    assert "no clear rank" in told(a, (a + fading).astype(BFLOAT16))
    b = a.copy()
    b[-3:] = noise[:3]
    assert told(a, b).startswith("Only 3 rows changed")
    assert told(a.T, b.T).startswith("Only 3 columns changed")


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
@pytest.mark.parametrize("decades", [0, 1, 2, 6, 14])
def test_a_long_matrix_keeps_its_small_singular_values(scaled_down, decades, dtype):
    wanted, turn = np.logspace(0, -decades, 60), 1j if dtype is np.complex128 else 1
    left = np.linalg.qr(normal(4000, 60) + turn * normal(4000, 60, seed=2))[0]
    right = np.linalg.qr(normal(60, 60, seed=1) + turn * normal(60, 60, seed=3))[0]
    job = Job()
    spectrum = analyze(as_array(left * wanted @ right), job=job).spectrum
    assert spectrum.singular_values == pytest.approx(wanted, rel=0, abs=1e-14)
    assert job.done == job.total


def test_a_long_matrix_of_low_rank_has_that_rank(scaled_down):
    values = normal(4000, 7) @ normal(7, 60, seed=1)
    assert spectrum_of(values).rank == np.linalg.matrix_rank(values) == 7
    assert spectrum_of(np.zeros((4000, 60))).rank == 0
