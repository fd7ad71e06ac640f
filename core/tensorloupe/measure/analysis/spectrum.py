"""The figures that follow from a matrix's singular values."""

import math

import numpy as np

from tensorloupe.engine.job import Job
from tensorloupe.measure.analysis.figures import Spectrum
from tensorloupe.measure.analysis.singular_values import Quadrature, singular_values
from tensorloupe.measure.magnitudes import unit_scale
from tensorloupe.measure.statistics.stats import TensorStats
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import DType, Kind, kind_of

_ESTIMATES = ("singular_values", "spectral_norm", "rank", "effective_rank", "stable_rank")
# The share of the sum of squares that may be missing when all singular values have been found.
_UNACCOUNTED = 1e-9
# The middle of bounds so far apart is within 10 % of each.
_WIDEST_BOUNDS = 1.2
_SINGLE, _DOUBLE = 2.0**-23, 2.0**-52


def spectrum_of(matrix: LazyArray, stats: TensorStats, job: Job) -> Spectrum | None:
    """Of a finite matrix. None if its norm lies beyond float64."""
    if not math.isfinite(stats.l2_norm or 0.0):
        return None
    rows, columns = matrix.shape
    scale = unit_scale(stats.max_abs or 0)
    values, reliable, bounds = singular_values(matrix, scale, job)
    exact = not bounds
    largest, squares = float(values[0]), ((stats.l2_norm or 0.0) / scale) ** 2
    complete = exact or np.square(values).sum() >= squares * (1 - _UNACCOUNTED)
    if complete:
        bounds = (Quadrature(values, np.ones(values.size)),)
        reliable = max(reliable, min(int(np.count_nonzero(values)) + 1, values.size))
    arithmetic = largest * max(rows, columns) * _DOUBLE
    # numpy would take the longer side here too, and deny a vocabulary's embedding its full rank.
    noise = max(arithmetic, largest * min(rows, columns) * _epsilon(matrix.dtype))
    is_regular = exact and values[-1] > arithmetic
    return Spectrum(
        (rows, columns),
        tuple((values[:reliable] * scale).tolist()),
        largest * scale,
        largest / float(values[-1]) if is_regular else None,
        int(np.count_nonzero(values > noise)) if complete else None,
        _effective_rank(bounds) if largest else None,
        squares / largest**2 if largest else None,
        () if exact else _ESTIMATES,
    )


def _effective_rank(bounds: tuple[Quadrature, ...]) -> float | None:
    entropies = []
    for values, weights in bounds:
        shares = values[values > 0] / (weights * values).sum()
        entropies.append(-(weights[values > 0] * shares * np.log(shares)).sum())
    is_close = np.ptp(entropies) <= math.log(_WIDEST_BOUNDS)
    return math.exp(np.mean(entropies)) if is_close else None


def _epsilon(dtype: DType) -> float:
    """Never coarser than float32's: by bfloat16's, any matrix of 128 rows would have rank 0."""
    kind = kind_of(dtype)
    is_single = dtype.itemsize <= {Kind.FLOAT: 4, Kind.COMPLEX: 8}.get(kind, 0)
    return _SINGLE if is_single else _DOUBLE
