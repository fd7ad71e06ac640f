"""The shape of a tensor's distribution, and the values, rows and columns that stand out of it."""

from typing import NamedTuple

import numpy as np

from tensorloupe.engine.chunks import Chunk, flattened
from tensorloupe.engine.folds import Fold
from tensorloupe.engine.job import Job
from tensorloupe.engine.runner import run_fold
from tensorloupe.measure.analysis.census import Tally, flat_numbers
from tensorloupe.measure.analysis.figures import Distribution, Outlier, OutlierLine, OutlierLines
from tensorloupe.measure.analysis.lines import LONGEST, line_sums
from tensorloupe.measure.magnitudes import unit_scale
from tensorloupe.measure.statistics.stats import TensorStats
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import Array, Number, as_reals
from tensorloupe.tensor.regions import Region, unravel

PERCENTS = (0.1, 1, 5, 25, 50, 75, 95, 99, 99.9)
OUTLIER_SPREADS = 6
OUTLIER_LINE_RATIO = 3
LISTED = 20
BINS = 256

# A normal distribution's standard deviation, in median distances from its median.
_NORMAL_SPREAD = 1.4826


class Survey(NamedTuple):
    cubes: float
    fourths: float
    """Sums over the values in standard deviations from the mean."""
    bins: Array
    outlier_count: int
    furthest: list[tuple[float, int, Number]]
    """The negated distance, the position and the value of the outliers that will be listed."""


def survey(array: LazyArray, stats: TensorStats, tally: Tally, job: Job) -> Survey:
    return run_fold(_SurveyFold(array, stats, tally), job)


def outlier_lines(
    matrix: LazyArray, stats: TensorStats, job: Job
) -> tuple[OutlierLines | None, OutlierLines | None]:
    """The rows and the columns."""
    if max(matrix.shape) > LONGEST:
        job.done += matrix.size
        return None, None
    scale = unit_scale(stats.max_abs or 0)

    def squares(region: Region, values: Array) -> Array:
        reals = as_reals(values)
        is_whole = stats.finite_count == stats.count
        return np.square((reals if is_whole else np.where(np.isfinite(reals), reals, 0)) / scale)

    rows, columns = line_sums(squares, job, matrix)
    return _standing_out(np.sqrt(rows)), _standing_out(np.sqrt(columns))


def distribution_of(
    array: LazyArray,
    stats: TensorStats,
    tally: Tally,
    seen: Survey,
    lines: tuple[OutlierLines | None, OutlierLines | None],
    *,
    exact: bool,
) -> Distribution:
    percentiles = dict(zip(PERCENTS, tally.percentiles(*PERCENTS), strict=True))
    return Distribution(
        percentiles[50],
        percentiles,
        seen.cubes / stats.finite_count if seen.fourths else None,
        seen.fourths / stats.finite_count - 3 if seen.fourths else None,
        seen.outlier_count,
        tuple(Outlier(unravel(at, array.shape), value) for _, at, value in seen.furthest),
        *lines,
        () if exact else ("median", "percentiles", "outlier_count"),
    )


def _standing_out(norms: Array) -> OutlierLines:
    if not norms.any():
        return OutlierLines(0, ())
    ratios = norms / np.median(norms[norms > 0])
    found = np.flatnonzero(ratios > OUTLIER_LINE_RATIO)
    largest = found[np.argsort(-ratios[found], kind="stable")[:LISTED]]
    return OutlierLines(found.size, tuple(OutlierLine(int(i), float(ratios[i])) for i in largest))


class _SurveyFold(Fold[Survey]):
    """It works in `_units`, in which no difference overflows and none loses digits."""

    def __init__(self, array: LazyArray, stats: TensorStats, tally: Tally) -> None:
        self.arrays = flattened(array)
        self._origin, self._scale = stats._anchor, unit_scale(stats.max_abs or 0)
        self._mean, self._std = stats._offset / self._scale, (stats.std or 0.0) / self._scale
        self._low, high = self._units(np.array([stats.min, stats.max], tally.values.dtype))
        self._span = high - self._low or 1.0
        units = Tally(self._units(tally.values), tally.counts)
        (self._median,) = units.percentiles(50)
        # It leaves out the median's own value, or a pruned tensor would have no spread.
        typical = units.median_distance(self._median)
        spread = self._std if typical is None else min(self._std, _NORMAL_SPREAD * typical)
        self._reach = OUTLIER_SPREADS * spread

    def _units(self, numbers: Array) -> Array:
        if numbers.dtype.kind == "f":
            return numbers / self._scale - self._origin / self._scale
        return (numbers - self._origin) / self._scale

    def empty(self) -> Survey:
        return Survey(0.0, 0.0, np.zeros(BINS, np.int64), 0, [])

    def measure(self, chunk: Chunk, /, *values: Array) -> Survey:
        numbers = flat_numbers(values[0])
        places = np.flatnonzero(np.isfinite(numbers))
        units = self._units(numbers if places.size == numbers.size else numbers[places])
        standard = (units - self._mean) / self._std if self._std else np.zeros(0)
        squares = np.square(standard)
        slots = ((units - self._low) * BINS / self._span).astype(np.intp)
        distances = np.abs(units - self._median)
        far = np.flatnonzero(distances > self._reach)
        listed = far[np.argsort(-distances[far], kind="stable")[:LISTED]]
        return Survey(
            float((squares * standard).sum()),
            float(np.square(squares).sum()),
            np.bincount(slots.clip(0, BINS - 1), minlength=BINS),
            far.size,
            [
                (-float(distances[i]), chunk.position(int(places[i])), numbers[places[i]].item())
                for i in listed
            ],
        )

    def merge(self, first: Survey, second: Survey, /) -> Survey:
        return Survey(
            first.cubes + second.cubes,
            first.fourths + second.fourths,
            first.bins + second.bins,
            first.outlier_count + second.outlier_count,
            sorted(first.furthest + second.furthest)[:LISTED],
        )
