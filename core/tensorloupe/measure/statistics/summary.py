"""The pass over a tensor that gives its statistics, and where its notable values are."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from tensorloupe.engine.chunks import Chunk
from tensorloupe.engine.job import Job
from tensorloupe.engine.runner import run_fold
from tensorloupe.measure.kernels.fused import FusedFold
from tensorloupe.measure.kernels.operands import exact_operand
from tensorloupe.measure.magnitudes import has_safe_squares, unit_scale
from tensorloupe.measure.statistics.stats import TensorStats
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import (
    Array,
    Kind,
    Number,
    as_reals,
    is_integral,
    kind_of,
    magnitudes,
    widen,
)
from tensorloupe.tensor.regions import earliest


class Summary(NamedTuple):
    """Statistics, with the row-major position of the first value of each notable sort."""

    stats: TensorStats = TensorStats()
    min_at: int | None = None
    max_at: int | None = None
    nan_at: int | None = None
    inf_at: int | None = None
    negative_inf_count: int = 0


def summarize(array: LazyArray, job: Job | None = None) -> Summary:
    return run_fold(SummaryFold(array), job)


class SummaryFold(FusedFold[Summary]):
    def __init__(self, array: LazyArray) -> None:
        super().__init__(array)
        self._number = int if is_integral(array.dtype) else float

    def empty(self) -> Summary:
        return Summary()

    def sweep(self, chunks: Sequence[Chunk], job: Job) -> Callable[[], Summary]:
        if not self.stretches:
            return super().sweep(chunks, job)
        total = self.swept(chunks, job)
        return lambda: total

    def swept(
        self,
        chunks: Sequence[Chunk],
        job: Job,
        with_zeros: Callable[[Chunk, Array, int], None] | None = None,
        marks: tuple[Any, ...] = (),
    ) -> Summary:
        """For a fold that has `stretches`. `with_zeros` sees each such chunk, and their count."""
        sweep, careful = self.sweep_of(chunks), {}
        for n, (values,) in sweep.stops(job, 1 if with_zeros else math.inf, marks):
            finite, zeros = sweep.table[n, :2]
            if not finite:
                careful[n] = self.measure(chunks[n], values)
                zeros = careful[n].stats.zero_count
            if with_zeros and zeros:
                with_zeros(chunks[n], values, int(zeros))
        parts = (
            careful.get(n) or self._summary_of(chunk, len(chunk.region[0]), figures)
            for n, (chunk, figures) in enumerate(zip(chunks, sweep.table.tolist(), strict=True))
        )
        return reduce(merged, parts)

    def measure_fast(self, chunk: Chunk, /, *values: Array) -> Summary | None:
        from tensorloupe.measure.kernels.loops import moments

        if (operand := exact_operand(values[0])) is None:
            return None
        finite, _, low, _, high, *_ = figures = moments(operand)
        if not (finite and has_safe_squares(max(-low, high))):
            return None
        return self._summary_of(chunk, operand.size, figures)

    def _summary_of(self, chunk: Chunk, n: int, figures: Sequence[float]) -> Summary:
        """From the kernel's figures of `n` finite values."""
        _, zeros, low, low_at, high, high_at, origin, offset, squares, l1 = figures
        mean = origin + offset
        std, l2 = math.sqrt(squares / n), math.sqrt(squares + n * mean * mean)
        ends = self._number(low), self._number(high)
        stats = TensorStats(n, 0, 0, int(zeros), n, *ends, mean, std, l1, l2, origin, offset)
        return Summary(stats, chunk.position(int(low_at)), chunk.position(int(high_at)))

    def measure_carefully(self, chunk: Chunk, /, *values: Array) -> Summary:
        local = summarize_carefully(values[0])
        places = local.min_at, local.max_at, local.nan_at, local.inf_at
        min_at, max_at, nan_at, inf_at = (None if p is None else chunk.position(p) for p in places)
        return local._replace(min_at=min_at, max_at=max_at, nan_at=nan_at, inf_at=inf_at)

    def merge(self, first: Summary, second: Summary, /) -> Summary:
        return merged(first, second)


def merged(first: Summary, second: Summary) -> Summary:
    if not first.stats.count:
        return second
    a, b = first.stats, second.stats
    stats = a.merge(b)
    return Summary(
        stats,
        earliest(
            first.min_at if a.min == stats.min else None,
            second.min_at if b.min == stats.min else None,
        ),
        earliest(
            first.max_at if a.max == stats.max else None,
            second.max_at if b.max == stats.max else None,
        ),
        earliest(first.nan_at, second.nan_at),
        earliest(first.inf_at, second.inf_at),
        first.negative_inf_count + second.negative_inf_count,
    )


def summarize_carefully(values: Array) -> Summary:
    """For flat values of any type and magnitude, finite or not. Needs no compiled kernel."""
    kind = kind_of(values.dtype)
    if kind is Kind.OTHER:
        return Summary(TensorStats(values.size))
    wide = magnitudes(values) if kind is Kind.COMPLEX else widen(values)
    is_finite = np.isfinite(wide)
    if is_finite.all():
        return _summarize_finite(wide)

    is_nan, is_inf = np.isnan(wide), np.isinf(wide)
    nans, infs = int(np.count_nonzero(is_nan)), int(np.count_nonzero(is_inf))
    kept = np.flatnonzero(is_finite)
    finite = _summarize_finite(wide[kept])
    return Summary(
        finite.stats.merge(TensorStats(nans + infs, nans, infs)),
        None if finite.min_at is None else int(kept[finite.min_at]),
        None if finite.max_at is None else int(kept[finite.max_at]),
        int(is_nan.argmax()) if nans else None,
        int(is_inf.argmax()) if infs else None,
        int(np.count_nonzero(wide == -np.inf)),
    )


@np.errstate(all="ignore")  # Long doubles may lie beyond float64, and leave figures undefined.
def _summarize_finite(wide: Array) -> Summary:
    n = wide.size
    if not n:
        return Summary()
    low_at, high_at = int(wide.argmin()), int(wide.argmax())
    number: Callable[[Any], Number] = float if wide.dtype.kind == "f" else int
    low, high = number(wide[low_at]), number(wide[high_at])
    # The point of the range nearest to zero: no distance from it overflows, even in integers.
    origin = min(max(number(0), low), high)
    if number is int:
        scale, scaled = 1.0, wide.astype(np.float64)
        deviations = (wide - origin).astype(np.float64)
    else:
        scale = unit_scale(max(-low, high))
        scaled = as_reals(wide / scale)
        deviations = scaled - origin / scale
    offset, std = float(deviations.mean()) * scale, float(deviations.std()) * scale
    l1 = float(np.abs(scaled).sum()) * scale
    l2 = math.sqrt(np.square(scaled).sum()) * scale
    zeros = n - int(np.count_nonzero(wide))
    stats = TensorStats(n, 0, 0, zeros, n, low, high, origin + offset, std, l1, l2, origin, offset)
    return Summary(stats, low_at, high_at)
