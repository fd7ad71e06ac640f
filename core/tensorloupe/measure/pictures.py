"""A matrix reduced to pixels, each of which stands for a block of cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from tensorloupe.engine.chunks import BUFFER_BYTES, Chunk
from tensorloupe.engine.folds import Fold
from tensorloupe.engine.job import Job
from tensorloupe.engine.runner import run_fold
from tensorloupe.measure.difference.subtraction import subtract
from tensorloupe.tensor.arrays.ahead import expecting
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.arrays.views import select, storage_order, transpose
from tensorloupe.tensor.dtypes import BFLOAT16, Array, as_reals, convert

Reduction: TypeAlias = Literal["extreme", "mean", "rms"]

_JOINS: dict[Reduction, tuple[np.ufunc, ...]] = {
    "extreme": (np.minimum, np.maximum),
    "mean": (np.add,),
    "rms": (np.hypot,),
}
_HALVES = (np.dtype(np.float16), BFLOAT16)
_FEWEST_FOR_KERNEL = 32 * 1024 * 1024
"""numpy has done with fewer values before a kernel is loaded."""
_SKETCH_ROWS = 64
_SKETCH_VALUES = 2 * 1024 * 1024
_SKETCH_READS = 1536


class Frame(NamedTuple):
    """A part of a matrix. The step of each range is the number of cells to a pixel."""

    rows: range
    columns: range

    @property
    def cells(self) -> int:
        return (self.rows.stop - self.rows.start) * (self.columns.stop - self.columns.start)

    @property
    def counts(self) -> Array:
        """Of the cells in each pixel."""
        rows, columns = (np.minimum(span.stop - np.asarray(span), span.step) for span in self)
        return np.outer(rows, columns)

    def of(self, matrix: LazyArray) -> LazyArray:
        return select(matrix, tuple(slice(span.start, span.stop) for span in self))


@dataclass(frozen=True, slots=True, eq=False)
class Picture:
    """Pixels that together cover a frame. Any NaN among a pixel's cells makes it NaN."""

    low: Array
    high: Array
    """The same array as `low`, unless the reduction is "extreme"."""
    exact: bool

    @property
    def pixels(self) -> Array:
        """Whichever of `low` and `high` is further from zero."""
        return np.where(-self.low > self.high, self.low, self.high)


def draw(matrix: LazyArray, frame: Frame, reduction: Reduction, job: Job) -> Picture:
    """From every cell in the frame."""
    part, steps = frame.of(matrix), (frame.rows.step, frame.columns.step)
    planes = run_fold(_PictureFold(part, steps, reduction), job).planes
    if reduction == "extreme":
        return Picture(planes[0], planes[1], exact=True)
    pixels = _per_cell(planes[0], frame.counts, reduction)
    return Picture(pixels, pixels, exact=True)


def draw_change(
    a: LazyArray, b: LazyArray, frames: Sequence[Frame], job: Job
) -> list[tuple[Array, Array]]:
    """The RMS of B − A and that of A, in several frames over all cells, from one read."""
    patches = iter(run_fold(_ChangeFold(a, b, frames), job))

    def rms(frame: Frame) -> Array:
        return _per_cell(next(patches).planes[0], frame.counts, "rms")

    return [(rms(frame), rms(frame)) for frame in frames]


def sketch(matrix: LazyArray, frame: Frame, reduction: Reduction) -> Picture:
    """From a few rows of the frame, in a time that does not depend on its size."""
    if storage_order(matrix) == [1, 0] and min(matrix.shape) > 1:
        turned = sketch(transpose(matrix, (1, 0)), Frame(frame.columns, frame.rows), reduction)
        return Picture(turned.low.T, turned.high.T, exact=False)
    part = frame.of(matrix)
    height, width = part.shape
    gap = -(-height // min(_SKETCH_ROWS, len(frame.rows)))
    rows = range(gap // 2, height, gap)
    budget = _SKETCH_VALUES // len(rows)
    if width <= budget:
        values, step = part.values((rows, range(width))), frame.columns.step
    else:
        count = min(_SKETCH_READS // len(rows), len(frame.columns))
        step = budget // count
        firsts = (width * number // count for number in range(count))
        regions = [(rows, range(at, at + step)) for at in firsts]
        with expecting((part, region) for region in regions):
            values = np.hstack([part.values(region) for region in regions])
    planes = _reduced(values, (0, 0), (1, step), reduction)
    if reduction == "extreme":
        return Picture(as_reals(planes[0]), as_reals(planes[1]), exact=False)
    starts = np.arange(0, values.shape[1], step)
    pixels = _per_cell(planes[0], np.minimum(values.shape[1] - starts, step), reduction)
    return Picture(pixels, pixels, exact=False)


class _Patch(NamedTuple):
    top: int
    left: int
    planes: list[Array]

    @property
    def corner(self) -> tuple[int, int]:
        return self.top + self.planes[0].shape[0], self.left + self.planes[0].shape[1]


class _PictureFold(Fold[_Patch]):
    def __init__(self, matrix: LazyArray, steps: tuple[int, int], reduction: Reduction) -> None:
        self.arrays = (matrix,)
        self._steps = steps
        self._reduction: Reduction = reduction
        is_narrow = matrix.dtype in (*_HALVES, np.float32)
        is_lean = reduction == "extreme" and is_narrow and min(steps) > 1
        if is_lean:  # Its temporaries are small.
            self.chunk_values = BUFFER_BYTES // matrix.dtype.itemsize
        self._by_kernel = is_lean and matrix.size >= _FEWEST_FOR_KERNEL

    def empty(self) -> _Patch:
        height, width = (-(-n // s) for n, s in zip(self.arrays[0].shape, self._steps, strict=True))
        return self._blank(0, 0, height, width)

    def measure(self, chunk: Chunk, /, *values: Array) -> _Patch:
        top, row_phase = divmod(chunk.region[0].start, self._steps[0])
        left, column_phase = divmod(chunk.region[1].start, self._steps[1])
        given = values[0], (row_phase, column_phase), self._steps
        planes = _by_kernel(*given) if self._by_kernel else _reduced(*given, self._reduction)
        return _Patch(top, left, [as_reals(plane).copy() for plane in planes])

    def accepts(self, part: _Patch) -> bool:
        """Its place decides how much memory a merge takes."""
        whole = self.empty()
        spans = zip(part[:2], part.corner, whole.corner, strict=True)
        is_inside = all(0 <= start <= stop <= end for start, stop, end in spans)
        return is_inside and [p.shape for p in part.planes] == [part.planes[0].shape] * len(
            whole.planes
        )

    def merge(self, first: _Patch, second: _Patch, /) -> _Patch:
        top, left = min(first.top, second.top), min(first.left, second.left)
        bottom, right = map(max, first.corner, second.corner)
        if (top, left, bottom, right) != (first.top, first.left, *first.corner):
            first = self.merge(self._blank(top, left, bottom - top, right - left), first)
        bottom, right = second.corner
        area = slice(second.top - top, bottom - top), slice(second.left - left, right - left)
        with np.errstate(all="ignore"):
            joins = _JOINS[self._reduction]
            for join, plane, part in zip(joins, first.planes, second.planes, strict=True):
                nan = np.isnan(plane[area]) | np.isnan(part)  # To `hypot`, Inf outweighs NaN.
                plane[area] = np.where(nan, np.nan, join(plane[area], part))
        return first

    def _blank(self, top: int, left: int, height: int, width: int) -> _Patch:
        neutral = (np.inf, -np.inf) if self._reduction == "extreme" else (0.0,)
        return _Patch(top, left, [np.full((height, width), value) for value in neutral])


class _ChangeFold(Fold[list[_Patch]]):
    def __init__(self, a: LazyArray, b: LazyArray, frames: Sequence[Frame]) -> None:
        self.arrays = (a, b)
        steps = [(frame.rows.step, frame.columns.step) for frame in frames]
        self._folds = [_PictureFold(a, each, "rms") for each in steps for _ in range(2)]

    def empty(self) -> list[_Patch]:
        return [fold.empty() for fold in self._folds]

    def measure(self, chunk: Chunk, /, *values: Array) -> list[_Patch]:
        sides = cycle((subtract(*values), values[0]))
        return [fold.measure(chunk, side) for fold, side in zip(self._folds, sides, strict=False)]

    def accepts(self, part: list[_Patch]) -> bool:
        return all(fold.accepts(each) for fold, each in zip(self._folds, part, strict=True))

    def merge(self, first: list[_Patch], second: list[_Patch], /) -> list[_Patch]:
        return [fold.merge(x, y) for fold, x, y in zip(self._folds, first, second, strict=True)]


def _reduced(
    values: Array, phases: tuple[int, int], steps: tuple[int, int], reduction: Reduction
) -> list[Array]:
    """The minima and maxima, sums or L2 norms of a block that begins `phases` into a pixel."""
    if reduction == "extreme" and values.dtype in _HALVES:
        return _extremes_by_bits(values, phases, steps)
    reals = values if reduction == "extreme" and values.dtype == np.float32 else as_reals(values)
    if reduction != "rms":
        return [_joined(join, reals, phases, steps) for join in _JOINS[reduction]]
    try:
        with np.errstate(all="raise"):
            squares = np.square(reals)
    except FloatingPointError:  # Squares beyond float64 take the slow way.
        nan = np.isnan(_joined(np.maximum, reals, phases, steps))
        return [np.where(nan, np.nan, _joined(np.hypot, np.abs(reals), phases, steps))]
    return [np.sqrt(_joined(np.add, squares, phases, steps))]


def _by_kernel(values: Array, phases: tuple[int, int], steps: tuple[int, int]) -> list[Array]:
    """The minima and maxima."""
    from tensorloupe.measure.kernels.extremes import extremes_of

    bits = values.view(f"i{values.itemsize}")
    bits.setflags(write=False)
    pixels = (-(-(n + at) // step) for n, at, step in zip(bits.shape, phases, steps, strict=True))
    ranks = np.empty((2, *pixels), bits.dtype)
    extremes_of(bits, phases, steps, np.empty((2, bits.shape[1]), bits.dtype), ranks)
    ends = np.where(ranks < 0, ranks ^ np.iinfo(bits.dtype).max, ranks).view(values.dtype)
    ends = convert(ends, np.dtype(np.float32))
    return list(np.where(np.isnan(ends).any(axis=0), np.nan, ends))


def _extremes_by_bits(
    values: Array, phases: tuple[int, int], steps: tuple[int, int]
) -> list[Array]:
    """numpy compares 16-bit integers many times faster than it widens 16-bit floats.

    As integers, the floats of one sign are in the order of their magnitudes, with NaN last.
    """
    signed = values.view(np.int16)
    most_positive = _joined(np.maximum, signed, phases, steps)
    most_negative = _joined(np.maximum, values.view(np.uint16), phases, steps).view(np.int16)
    nearest_zero = _joined(np.minimum, signed, phases, steps)  # Where all have one sign.
    low, high = (
        convert(np.where(is_there, end, nearest_zero).view(values.dtype), np.dtype(np.float32))
        for end, is_there in (
            (most_negative, most_negative < 0),
            (most_positive, most_positive >= 0),
        )
    )
    is_nan = np.isnan(low) | np.isnan(high)
    return [np.where(is_nan, np.nan, end) for end in (low, high)]


@np.errstate(all="ignore")
def _joined(
    join: np.ufunc, values: Array, phases: tuple[int, int], steps: tuple[int, int]
) -> Array:
    plane = _join_rows(join, values, phases[0], steps[0])
    if steps[1] == 1:
        return plane
    return join.reduceat(plane, np.arange(-phases[1], values.shape[1], steps[1]).clip(0), axis=1)


def _join_rows(join: np.ufunc, values: Array, phase: int, step: int) -> Array:
    """Whole rows at a time, which numpy vectorises and `reduceat` would not."""
    if step == 1:
        return values
    height, width = values.shape
    head = min(-phase % step, height)
    tail = height - (height - head) % step
    parts = [
        values[:head][None],
        values[head:tail].reshape(-1, step, width),
        values[tail:][None],
    ]
    return np.concatenate([join.reduce(part, axis=1) for part in parts if part.size])


def _per_cell(totals: Array, counts: Array, reduction: Reduction) -> Array:
    return totals / (np.sqrt(counts) if reduction == "rms" else counts)
