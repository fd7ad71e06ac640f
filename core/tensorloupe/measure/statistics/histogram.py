"""Histograms: exact counts over a range that one outlier cannot ruin."""

import math
from typing import NamedTuple

import numpy as np

from tensorloupe.engine.chunks import Chunk, flattened
from tensorloupe.engine.folds import Fold
from tensorloupe.engine.job import Job
from tensorloupe.engine.runner import run_fold
from tensorloupe.measure.kernels.operands import operand
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import Array, as_reals

_MOST_BINS = 200
_TAIL = 0.0005
_LARGEST = 2.0**1020


class Bins(NamedTuple):
    """Each bin holds its lower edge, but not its upper."""

    edges: Array
    logarithmic: bool
    """Whether they are over magnitudes, evenly spaced in their logarithm."""


class Histogram(NamedTuple):
    bins: Bins
    counts: Array
    below: int
    above: int
    left_out: int
    """NaN and Inf, and in a histogram of magnitudes also zeros."""


def robust_range(sample: Array, *, logarithmic: bool, tail: float = _TAIL) -> tuple[float, float]:
    """Where the bulk of the values lie; for a logarithmic histogram, as powers of ten."""
    values = as_reals(sample)
    values = values[np.isfinite(values)].clip(-_LARGEST, _LARGEST)
    if logarithmic:
        values = np.log10(np.abs(values[values != 0]))
    if not values.size:
        return -1.0, 1.0
    values.sort()
    skip = int(tail * values.size) or int(values.size >= 32)
    low, high = float(values[skip]), float(values[-1 - skip])
    margin = (high - low) / 2 or math.inf  # Mostly one value: the others are what there is to see.
    return max(low - margin, float(values[0])), min(high + margin, float(values[-1]))


def bins_over(low: float, high: float, *, logarithmic: bool, integral: bool = False) -> Bins:
    """Bins that cover a range, both ends included.

    Their width is a power of two, so that each holds equally many of a narrow type's values:
    any other width would draw a comb.
    """
    limit = 307.0 if logarithmic else _LARGEST
    low, high = (min(max(end, -limit), limit) for end in (low, high))
    span = high - low or abs(low) or 1.0
    finest = max(math.ulp(max(abs(low), abs(high), logarithmic)) * 16, 1e-305)
    width = 2.0 ** math.ceil(math.log2(max(span / _MOST_BINS, finest)))
    shift = 0.0
    if integral and not logarithmic and max(abs(low), abs(high)) < 2**51:
        width, shift = max(width, 1.0), 0.5
    first, last = math.floor((low + shift) / width), math.floor((high + shift) / width)
    spare = 8 if low == high else 0
    edges = np.arange(first - spare, last + 2 + spare) * width - shift
    if logarithmic:
        edges = 10.0 ** np.unique(edges.clip(-limit - 1, limit + 1))
    return Bins(edges, logarithmic)


def histogram(array: LazyArray, bins: Bins, job: Job) -> Histogram:
    """Of every value."""
    return _histogram(bins, run_fold(_HistogramFold(array, bins), job))


def histogram_of_sample(sample: Array, bins: Bins) -> Histogram:
    """Needs no compiled kernel."""
    values = as_reals(sample)
    kept = values[np.isfinite(values)]
    if bins.logarithmic:
        kept = np.abs(kept[kept != 0])
    slots = np.bincount(bins.edges.searchsorted(kept, "right"), minlength=bins.edges.size + 2)
    slots[-1] = values.size - kept.size
    return _histogram(bins, slots)


def _histogram(bins: Bins, slots: Array) -> Histogram:
    return Histogram(bins, slots[1:-2], int(slots[0]), int(slots[-2]), int(slots[-1]))


class _HistogramFold(Fold[Array]):
    def __init__(self, array: LazyArray, bins: Bins) -> None:
        self.arrays = flattened(array)
        self._bins = bins

    def empty(self) -> Array:
        return np.zeros(self._bins.edges.size + 2, np.int64)

    def measure(self, chunk: Chunk, /, *values: Array) -> Array:
        from tensorloupe.measure.kernels.bins import count_into

        slots = self.empty()
        count_into(slots, operand(values[0]), *self._bins)
        return slots

    def merge(self, first: Array, second: Array, /) -> Array:
        first += second
        return first
