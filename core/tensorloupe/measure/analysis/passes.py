"""The passes of an analysis, put together."""

from dataclasses import replace
from typing import Literal

import numpy as np

from tensorloupe.engine.job import Job
from tensorloupe.measure.analysis.census import Census, take_census
from tensorloupe.measure.analysis.distribution import distribution_of, outlier_lines, survey
from tensorloupe.measure.analysis.figures import (
    Analysis,
    CastLoss,
    GradientStability,
    Information,
    Stability,
)
from tensorloupe.measure.analysis.lines import as_matrix
from tensorloupe.measure.analysis.narrow_types import CAST_TYPES, TYPE_BITS
from tensorloupe.measure.analysis.singular_values import passes_for
from tensorloupe.measure.analysis.spectrum import spectrum_of
from tensorloupe.measure.magnitudes import defined
from tensorloupe.measure.statistics.stats import TensorStats
from tensorloupe.system.errors import Error
from tensorloupe.tensor import text
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.arrays.memory import stilled
from tensorloupe.tensor.dtypes import Array, Kind, is_numeric, kind_of

STABLE_NORMS = (1e-8, 100.0)
"""The L2 norms between which gradients neither vanish nor explode."""


def analyze(
    array: LazyArray,
    gradients: LazyArray | None = None,
    job: Job | None = None,
    stable_norms: tuple[float, float] = STABLE_NORMS,
) -> Analysis:
    """It is all of the job's work, unless that has a total already. Raises `Cancelled`."""
    if gradients is not None:
        _check_gradients(array, gradients)
    array, job = stilled(array), job or Job()
    job.total = job.total or work_of(array) + (0 if gradients is None else gradients.size)
    analysis, stats = _without_spectrum(array, job)
    if gradients is not None and gradients.size:
        stability = _gradient_stability(take_census(gradients, job), stats, stable_norms)
        analysis = replace(analysis, gradient_stability=stability)
    matrix = as_matrix(array)
    if matrix is not None and stats.finite_count == array.size:
        analysis = replace(analysis, spectrum=spectrum_of(matrix, stats, job))
    return analysis


def work_of(array: LazyArray) -> int:
    """How many values an analysis reads, at most."""
    matrix = as_matrix(array)
    return array.size * (2 if matrix is None else 3 + passes_for(matrix.shape))


def _check_gradients(array: LazyArray, gradients: LazyArray) -> None:
    if gradients.size != array.size:
        given, wanted = (text.counted(each.size, "value") for each in (gradients, array))
        raise Error(f"The gradients have {given}, but the tensor has {wanted}.")
    if not is_numeric(gradients.dtype):
        raise Error(f"The gradients are of type {gradients.type_name}, not numbers.")


def _without_spectrum(array: LazyArray, job: Job) -> tuple[Analysis, TensorStats]:
    analysis = Analysis(array.type_name, array.shape)
    if not is_numeric(array.dtype) or not array.size:
        return analysis, TensorStats()
    census = take_census(array, job)
    stats = census.stats
    analysis = replace(analysis, nan_count=stats.nan_count, inf_count=stats.inf_count)
    if not stats.finite_count:
        return analysis, stats
    tally, exact = census.best_tally()
    seen = survey(array, stats, tally, job)
    matrix = as_matrix(array)
    lines = (None, None) if matrix is None else outlier_lines(matrix, stats, job)
    analysis = replace(
        analysis,
        distribution=distribution_of(array, stats, tally, seen, lines, exact=exact),
        information=_information(array, census, seen.bins, tally.values.size if exact else None),
        stability=Stability(_casts(census)),
    )
    return analysis, stats


def _information(
    array: LazyArray, census: Census, bins: Array, distinct: int | None
) -> Information:
    total = census.stats.finite_count
    shares = bins[bins > 0] / total
    entropy = float((shares * np.log2(1 / shares)).sum())
    count = distinct or census.estimate_distinct()
    return Information(
        entropy,
        2**entropy,
        count,
        count / total,
        *_narrowest_type(array, census),
        () if distinct else ("distinct_count", "distinct_share"),
    )


def _narrowest_type(array: LazyArray, census: Census) -> tuple[str | None, float | None]:
    if kind_of(array.dtype) is Kind.COMPLEX or array.dtype.itemsize > 8:
        return None, None
    stored = array.backing
    for name, bits in TYPE_BITS.items():
        if bits < stored.bits and name in census.holding_types:
            return name, bits
    return stored.type_name, stored.bits


def _casts(census: Census) -> dict[str, CastLoss]:
    losses = census.cast_losses.tolist()
    return {name: CastLoss(*counts) for name, counts in zip(CAST_TYPES, losses, strict=True)}


def _gradient_stability(
    census: Census, values: TensorStats, stable_norms: tuple[float, float]
) -> GradientStability:
    stats, norm = census.stats, census.stats.l2_norm
    status: Literal["stable", "vanishing", "exploding", "not_finite"] = "stable"
    if norm is None or stats.finite_count < stats.count:
        status = "not_finite"
    elif norm > stable_norms[1]:
        status = "exploding"
    elif norm < stable_norms[0]:
        status = "vanishing"
    against = defined(values.l2_norm)
    relative = defined(norm / against) if norm is not None and against else None
    return GradientStability(
        status, stats.nan_count, stats.inf_count, defined(norm), relative, _casts(census)
    )
