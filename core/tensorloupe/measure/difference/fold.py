"""The pass over two tensors of one shape that gives their `Difference`."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np

from tensorloupe.anatomy.transforms import Which
from tensorloupe.engine.chunks import CHUNK_VALUES, Chunk
from tensorloupe.engine.job import Job
from tensorloupe.measure.difference.casts import MASK_MAGNITUDE, possible_casts
from tensorloupe.measure.difference.figures import NONE, Difference, Tally
from tensorloupe.measure.difference.subtraction import largest_integer_gap, subtract
from tensorloupe.measure.kernels.fused import FusedFold
from tensorloupe.measure.kernels.operands import exact_operand, operand
from tensorloupe.measure.magnitudes import has_safe_squares, normalised
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import (
    Array,
    Number,
    as_reals,
    is_integral,
    is_numeric,
    to_python,
    widen,
)
from tensorloupe.tensor.regions import extent

_GLANCE = 1024
_BEYOND_CASTS = 2.0**-6
"""Twice the step of bfloat16, as a share of the value."""
_UNDERFLOW = 1e-6
"""More than float16 loses of a value near zero."""


class Bounds(NamedTuple):
    """A value passes when |a − b| ≤ atol + rtol·|b|."""

    atol: float
    rtol: float


def can_compare(a: LazyArray, b: LazyArray) -> bool:
    return a.shape == b.shape and (a.dtype is b.dtype or is_numeric(a.dtype) == is_numeric(b.dtype))


class DifferenceFold(FusedFold[Difference]):
    """For arrays of which `can_compare` holds."""

    def __init__(
        self,
        a: LazyArray,
        b: LazyArray,
        bounds: Bounds | None = None,
        clamping: tuple[Which, ...] = (),
    ) -> None:
        super().__init__(a, b)
        self._bounds = bounds
        self._numeric = is_numeric(a.dtype)
        self._integral = is_integral(a.dtype) and is_integral(b.dtype)
        # Shrinks as chunks refute them. That saves work and cannot change the merged result.
        self._casts = possible_casts(a.dtype, b.dtype, clamping)

    def empty(self) -> Difference:
        return Difference()

    @property
    def is_fused(self) -> bool:
        return bool(self.stretches) and not self._casts  # Telling a cast takes the values.

    def sweep(self, chunks: Sequence[Chunk], job: Job) -> Callable[[], Difference]:
        if not self.is_fused:
            return super().sweep(chunks, job)
        total = reduce(self.merge, self.swept(chunks, job))
        return lambda: total

    def swept(
        self, chunks: Sequence[Chunk], job: Job, lines: tuple[Any, ...] = ()
    ) -> Iterator[Difference]:
        """Of each chunk, for a fused fold."""
        sweep, careful, outside = self.sweep_of(chunks), {}, {}
        for n, values in sweep.stops(job, 1 if self._bounds else math.inf, lines):
            if sweep.table[n, 0]:
                outside[n] = self._outside(chunks[n], *map(operand, values))
            else:
                shape = extent(chunks[n].region)
                careful[n] = self.measure(chunks[n], *(each.reshape(shape) for each in values))
        for n, (chunk, figures) in enumerate(zip(chunks, sweep.table.tolist(), strict=True)):
            size = math.prod(map(len, chunk.region))
            yield careful.get(n) or self.difference_of(chunk, size, figures, outside.get(n, NONE))

    def measure(self, chunk: Chunk, /, *values: Array) -> Difference:
        return self.with_casts(super().measure(chunk, *values), *values)

    def with_casts(self, result: Difference, *values: Array) -> Difference:
        if not (casts := self._casts):
            return result
        a, b = values[0].reshape(-1), values[1].reshape(-1)
        if min(a.itemsize, b.itemsize) > 1 and _is_beyond_casts(result):
            self._casts = frozenset()
            return result
        if result.changed.total and a.size > _GLANCE:  # As a rule, a few values refute them all.
            casts = frozenset(c for c in casts if c.explains(a[:_GLANCE], b[:_GLANCE]))
        for at in range(0, a.size if result.changed.total else 0, CHUNK_VALUES):
            part = slice(at, at + CHUNK_VALUES)
            self._casts = casts = frozenset(c for c in casts if c.explains(a[part], b[part]))
        return result._replace(casts=casts)

    def needs_values(self, a: Array, b: Array) -> bool:
        """Whether it takes more than a kernel's sums, given some values that may refute a cast.

        For types of 16 bits or more.
        """
        x, y = as_reals(a), as_reals(b)
        with np.errstate(all="ignore"):
            if np.abs(y - x).max() > _BEYOND_CASTS * np.abs(x).max() + _UNDERFLOW:
                self._casts = frozenset()
        self._casts = frozenset(cast for cast in self._casts if cast.explains(a, b))
        return bool(self._casts or self._bounds)

    def merge(self, first: Difference, second: Difference, /) -> Difference:
        return first.merge(second)

    def measure_fast(self, chunk: Chunk, /, *values: Array) -> Difference | None:
        return self.measure_rows(chunk, values[0], values[1], np.empty(1))

    def measure_rows(self, chunk: Chunk, a: Array, b: Array, rows: Array) -> Difference | None:
        """Also sets each row's Σ(b − a)². None for values that are not all finite, or that
        float64 sums would get wrong."""
        from tensorloupe.measure.kernels.loops import difference

        x, y = exact_operand(a), exact_operand(b)
        if x is None or y is None:
            return None
        finite, count, _, top, _, _, _, aa, bb, _ = figures = difference(x, y, rows)
        if not finite:
            return None
        if max(x.itemsize, y.itemsize) == 8 and not (
            aa and bb and all(map(has_safe_squares, (math.sqrt(aa), math.sqrt(bb), top)))
        ):
            return None
        outside = self._outside(chunk, x, y) if count else NONE
        return self.difference_of(chunk, x.size, figures, outside)

    def _outside(self, chunk: Chunk, x: Array, y: Array) -> Tally:
        if not self._bounds:
            return NONE
        from tensorloupe.measure.kernels.loops import count_outside

        count, first_at = count_outside(x, y, *self._bounds)
        return Tally(count, chunk.position(first_at)) if count else NONE

    def difference_of(
        self, chunk: Chunk, n: int, figures: Sequence[float], outside: Tally
    ) -> Difference:
        """From the kernel's figures of `n` finite values."""
        _, count, first_at, top, top_at, l1, dd, aa, bb, ab = figures
        norm_a, norm_b = math.sqrt(aa), math.sqrt(bb)
        return Difference(
            n,
            n,
            Tally(int(count), chunk.position(int(first_at))) if count else NONE,
            int(top) if self._integral else top,
            chunk.position(int(top_at)),
            l1,
            math.sqrt(dd),
            norm_a,
            norm_b,
            ab / (norm_a * norm_b) if ab else 0.0,
            outside=outside,
        )

    @np.errstate(all="ignore")  # A distance, or a long double, may lie beyond float64.
    def measure_carefully(self, chunk: Chunk, /, *values: Array) -> Difference:
        a, b = values
        if not self._numeric:
            unequal = _tally(chunk, np.fromiter(map(operator.ne, to_python(a), to_python(b)), bool))
            return Difference(a.size, changed=unequal, outside=unequal)
        gap, wide_a, wide_b = subtract(a, b), widen(a), widen(b)
        changed = gap != 0
        finite_a, finite_b = np.isfinite(wide_a), np.isfinite(wide_b)
        finite, nan_b = finite_a & finite_b, np.isnan(wide_b)
        outside = NONE
        if self._bounds:
            allowed = self._bounds.atol + self._bounds.rtol * np.abs(as_reals(wide_b))
            outside = _tally(chunk, changed & ~(finite & (np.abs(gap) <= allowed)))
        result = Difference(
            a.size,
            changed=_tally(chunk, changed),
            outside=outside,
            new_nan=_tally(chunk, changed & nan_b),
            new_inf=_tally(chunk, changed & ~finite_b & ~nan_b),
            mended=_tally(chunk, finite_b & ~finite_a),
            shared_nan=_tally(chunk, nan_b & ~changed),
            shared_inf=_tally(chunk, (wide_b == np.inf) & ~changed),
        )
        kept = np.flatnonzero(finite)
        if not kept.size:
            return result

        gap = gap[kept]
        size = np.abs(as_reals(gap))
        top: Number
        if self._integral:
            top, top_at = largest_integer_gap(a, b, gap)
        else:
            top, top_at = float(size.max()), int(size.argmax())
        is_complex = gap.dtype.kind == "c"
        unit_a, norm_a = normalised(_components(wide_a[kept], is_complex))
        unit_b, norm_b = normalised(_components(wide_b[kept], is_complex))
        l1, l2 = float(size.sum()), normalised(size)[1]
        return result._replace(
            finite_count=kept.size,
            max_abs=top,
            max_at=chunk.position(int(kept[top_at])),
            l1_distance=l1,
            l2_distance=l2,
            norm_a=norm_a,
            norm_b=norm_b,
            alignment=float((unit_a * unit_b).sum()),
        )


@np.errstate(all="ignore")
def differences_in(sizes: Array, gaps: Array) -> list[Difference]:
    """As `difference_of`, for many pairs of floats at once and by the same arithmetic."""
    _, count, first_at, top, top_at, l1, dd, aa, bb, ab = gaps.T
    norm_a, norm_b = np.sqrt(aa), np.sqrt(bb)
    alignment = np.where(ab, ab / (norm_a * norm_b), 0.0)
    size, total, first, top_at = (c.astype(int).tolist() for c in (sizes, count, first_at, top_at))
    size, changed = _shared(size), map(_tally_of, total, first)
    figures = (column.tolist() for column in (l1, np.sqrt(dd), norm_a, norm_b, alignment))
    return list(map(Difference, size, size, changed, _shared(top.tolist()), top_at, *figures))


def joined_differences(parts: Sequence[Difference]) -> Difference:
    """Of a pair, from those of its chunks."""
    return reduce(Difference.merge, parts)


def _shared(values: list[Any]) -> list[Any]:
    """Equal ones become one object, to save memory."""
    return list(map(dict[Any, Any]().setdefault, values, values))


@lru_cache(maxsize=1024)
def _tally_of(total: int, first_at: int) -> Tally:
    return Tally(total, first_at) if total else NONE


def _is_beyond_casts(d: Difference) -> bool:
    """Of types of 16 bits or more. A mask may be clamped, and so lose nearly all."""
    norm = max(d.norm_a, d.norm_b)
    reach = _BEYOND_CASTS * norm + _UNDERFLOW * math.sqrt(d.size)
    return norm < MASK_MAGNITUDE and d.l2_distance > reach


def _components(values: Array, is_complex: bool) -> Array:
    """Float64 coordinates: two for each value if the pair is complex."""
    return values.astype(np.complex128).view(np.float64) if is_complex else as_reals(values)


def _tally(chunk: Chunk, mask: Array) -> Tally:
    count = int(np.count_nonzero(mask))
    return Tally(count, chunk.position(int(mask.argmax()))) if count else NONE
