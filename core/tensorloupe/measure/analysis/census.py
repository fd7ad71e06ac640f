"""The first pass of an analysis: all that can be read off each chunk once it is sorted."""

import math
import random
from bisect import bisect_right
from typing import NamedTuple

import numpy as np

from tensorloupe.engine.chunks import Chunk, flattened
from tensorloupe.engine.folds import Fold
from tensorloupe.engine.job import Job
from tensorloupe.engine.runner import run_fold
from tensorloupe.measure.analysis.narrow_types import (
    CAST_TYPES,
    TYPE_BITS,
    cast_losses,
    holding_types,
)
from tensorloupe.measure.statistics.stats import TensorStats
from tensorloupe.measure.statistics.summary import summarize_carefully
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import Array, Kind, as_reals, convert, is_integral, kind_of, widen

KEPT_VALUES = 2**22
TALLIED_VALUES = 2**16
_KEPT_HASHES = 2**14


class Tally(NamedTuple):
    values: Array
    """Ascending and distinct."""
    counts: Array

    @staticmethod
    def of(ordered: Array, weights: Array | None = None) -> "Tally":
        is_first = np.ones(ordered.size, bool)
        is_first[1:] = ordered[1:] != ordered[:-1]
        starts = np.flatnonzero(is_first)
        if weights is None:
            return Tally(ordered[starts], np.diff(starts, append=ordered.size))
        return Tally(ordered[starts], np.add.reduceat(weights, starts))

    @staticmethod
    def of_unordered(values: Array, weights: Array) -> "Tally":
        order = values.argsort(kind="stable")
        return Tally.of(values[order], weights[order])

    def percentiles(self, *percents: float) -> list[float]:
        """Interpolated, as numpy's."""
        ends, found = self.counts.cumsum(), []
        for percent in percents:
            rank, share = divmod(percent / 100 * (int(ends[-1]) - 1), 1)
            # As integers, or numpy would convert all the ends.
            places = ends.searchsorted([int(rank), min(int(rank) + 1, ends[-1] - 1)], "right")
            low, high = map(float, self.values[places])
            found.append(low if low == high else low * (1 - share) + high * share)
        return found

    def median_distance(self, centre: float) -> float | None:
        """Of the values that are not the `centre`. Each side's are in order already."""
        low, high = self.values.searchsorted(centre), self.values.searchsorted(centre, "right")
        both = (
            (centre - self.values[:low][::-1], self.counts[:low][::-1].cumsum()),
            (self.values[high:] - centre, self.counts[high:].cumsum()),
        )
        sides = [(distances, ends) for distances, ends in both if ends.size]

        def within(limit: float) -> int:
            return sum(int(e[at - 1]) for d, e in sides if (at := d.searchsorted(limit, "right")))

        def ranked(rank: int) -> float:
            places = ((d, bisect_right(d, rank, key=within)) for d, _ in sides)
            return min(float(d[at]) for d, at in places if at < d.size)

        count = within(math.inf)
        return (ranked((count - 1) // 2) + ranked(count // 2)) / 2 if count else None


class Census(NamedTuple):
    stats: TensorStats
    holding_types: frozenset[str]
    cast_losses: Array
    tally: Tally | None
    """Of the finite values, unless too many of them are distinct."""
    sample: list[Array]
    """Evenly spaced in each chunk's order, and so nearly in that of the whole."""
    hashes: Array
    """The lowest of those of the distinct values. How low they are tells how many there are."""

    def best_tally(self) -> tuple[Tally, bool]:
        """That of all finite values or else that of the sample, and whether it is the first."""
        if self.tally is not None:
            return self.tally, True
        sample = np.concatenate(self.sample)
        sample.sort()
        return Tally.of(sample), sample.size == self.stats.finite_count

    def estimate_distinct(self) -> int:
        estimate = round((self.hashes.size - 1) * 2**64 / int(self.hashes[-1]))
        return min(max(estimate, TALLIED_VALUES + 1), self.stats.finite_count)


def take_census(array: LazyArray, job: Job) -> Census:
    return run_fold(_CensusFold(array), job)


def flat_numbers(values: Array) -> Array:
    """As 64-bit integers or float64; complex values by magnitude."""
    flat = values.reshape(-1)
    return widen(flat) if is_integral(flat.dtype) else as_reals(flat)


class _CensusFold(Fold[Census]):
    def __init__(self, array: LazyArray) -> None:
        self.arrays = flattened(array)
        self._spacing = -(-array.size // KEPT_VALUES)

    def empty(self) -> Census:
        losses = np.zeros((len(CAST_TYPES), 2), np.int64)
        return Census(TensorStats(), frozenset(TYPE_BITS), losses, None, [], np.empty(0, np.uint64))

    def measure(self, chunk: Chunk, /, *values: Array) -> Census:
        dtype = values[0].dtype
        fits_singles = kind_of(dtype) is Kind.FLOAT and dtype.itemsize <= 4
        flat = convert(values[0], np.dtype(np.float32)) if fits_singles else flat_numbers(values[0])
        every = flat_numbers(np.sort(flat, axis=None))
        ordered, others = every, every[:0]
        if not np.isfinite(every[[0, -1]]).all():
            ordered, others = every[np.isfinite(every)], every[~np.isfinite(every)]
        tally = Tally.of(ordered)
        hashes = _hashed(tally.values)
        if hashes.size > _KEPT_HASHES:
            hashes.partition(_KEPT_HASHES)
        known = (dtype.name, "float32") if fits_singles else ()
        first = random.Random(chunk.position(0)).randrange(self._spacing)
        return Census(
            summarize_carefully(every).stats,
            holding_types(np.concatenate([tally.values, others]), known),
            cast_losses(as_reals(ordered)),
            tally if tally.values.size <= TALLIED_VALUES else None,
            [ordered[first :: self._spacing].copy()],
            np.sort(hashes[:_KEPT_HASHES]),
        )

    def merge(self, first: Census, second: Census, /) -> Census:
        if not first.stats.count:
            return second
        tally = None
        if first.tally is not None and second.tally is not None:
            tally = Tally.of_unordered(
                *map(np.concatenate, zip(first.tally, second.tally, strict=True))
            )
        first.sample.extend(second.sample)
        return Census(
            first.stats.merge(second.stats),
            first.holding_types & second.holding_types,
            first.cast_losses + second.cast_losses,
            tally if tally is not None and tally.values.size <= TALLIED_VALUES else None,
            first.sample,
            Tally.of(np.sort(np.concatenate([first.hashes, second.hashes]))).values[:_KEPT_HASHES],
        )


def _hashed(values: Array) -> Array:
    """SplitMix64's mixing, which gives no two 64-bit values the same result."""
    bits: Array = (values + 0).view(np.uint64)  # The sum is a copy, in which −0 is +0.
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits ^= bits >> shift
        bits *= factor
    return bits
