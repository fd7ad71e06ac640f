"""The fused loops behind statistics and differences. Importing this imports numba.

Each takes operands (see `operands.py`) and is compiled for a type when it first meets it. They
are for finite values: on meeting another they say so, and the caller takes the careful way.
"""

import math
from typing import TypeAlias

import numpy as np

from tensorloupe.measure.kernels.compiler import kernel
from tensorloupe.measure.kernels.lanes import load
from tensorloupe.measure.kernels.reductions import (
    Items,
    Term,
    count,
    dot,
    extremes,
    greatest,
    in_float64,
    reduction,
    total,
)
from tensorloupe.measure.kernels.vectors import Vector
from tensorloupe.tensor.dtypes import Array

Moments: TypeAlias = tuple[bool, int, float, int, float, int, float, float, float, float]
Gaps: TypeAlias = tuple[bool, int, int, float, int, float, float, float, float, float]

BLOCK = 4096
# A block is searched for its extreme in strides of this many values.
_STRIDE = 128
# Taking the mean's part out of a sum of squares costs at most 4 bits while it is below this share.
_MEANS_SHARE = 15 / 16
# Added to each step, so that no error over no step is 0 and not NaN.
_LEAST_STEP = 2.0**-126


@reduction(6)
def _plain_moments(items: Items) -> tuple[Term, ...]:
    x = items.wide()
    return *extremes(items), count(items.are_zero()), total(abs(x)), total(x), dot(x, x)


@reduction(2)
def _moments_around(items: Items, centre: Vector) -> tuple[Term, ...]:
    deviation = items.wide() - centre
    return total(deviation), dot(deviation, deviation)


@reduction(1)
def _occurrences(items: Items, wanted: Vector) -> tuple[Term, ...]:
    return (count(items.wide().holds("==", wanted)),)


@kernel
def moments(values: Array) -> Moments:
    """Of at least one value: whether all are finite; the number of zeros; the minimum and its
    position; the maximum and its position; the first value and the mean's distance from it; the
    sum of squared deviations from the mean; and the sum of magnitudes.
    """
    lowest = highest = first = float(np.float64(load(values[0])))
    low_at = high_at = zeros = 0
    offset = squares = magnitude = 0.0
    for start in range(0, values.size, BLOCK):
        size = BLOCK if start + BLOCK < values.size else values.size - start
        stop, centre = start + size, 0.0
        low, high, nil, l1, block_sum, block_squares = _plain_moments(start, stop, (values,))
        if not math.isfinite(l1):
            return False, 0, 0.0, 0, 0.0, 0, 0.0, 0.0, 0.0, 0.0
        if block_sum * block_sum > _MEANS_SHARE * size * block_squares:
            centre = float(np.float64(load(values[start])))
            block_sum, block_squares = _moments_around(start, stop, (values, centre))
        if low < lowest:
            lowest, low_at = low, start
        if high > highest:
            highest, high_at = high, start
        zeros += int(nil)
        magnitude += l1
        # Chan's formula joins the block to those before it.
        share, mean = size / stop, block_sum / size
        delta = (centre - first) + mean - offset
        if block_squares > block_sum * mean:
            squares += block_squares - block_sum * mean
        squares += delta * delta * start * share
        offset += delta * share
    last = values.size - _STRIDE
    while low_at < last and not _occurrences(low_at, low_at + _STRIDE, (values, lowest))[0]:
        low_at += _STRIDE
    while high_at < last and not _occurrences(high_at, high_at + _STRIDE, (values, highest))[0]:
        high_at += _STRIDE
    while load(values[low_at]) != lowest:
        low_at += 1
    while load(values[high_at]) != highest:
        high_at += 1
    low, high = np.float64(load(values[low_at])), np.float64(load(values[high_at]))
    return True, zeros, low, low_at, high, high_at, first, offset, squares, magnitude


@reduction(6)
def gaps_between(a: Items, b: Items) -> tuple[Term, ...]:
    x, y = a.wide(), b.wide()
    gap = abs(y - x)
    return count(a.differ_from(b)), greatest(gap), total(gap), dot(gap, gap), dot(x, x), dot(y, y)


@reduction(1)
def _products(a: Items, b: Items) -> tuple[Term, ...]:
    return (dot(a.wide(), b.wide()),)


@kernel
def difference(a: Array, b: Array, rows: Array) -> Gaps:
    """Whether all values are finite; how many differ and the first that does; the largest |b − a|
    and its position; and the sums of |b − a|, (b − a)², a², b² and a·b.

    Sets each of `rows` to Σ(b − a)² over its equal share of the values.
    """
    changed = first_at = largest_at = 0
    largest = sum_d = sum_dd = sum_aa = sum_bb = sum_ab = 0.0
    width = a.size // rows.size
    for row in range(rows.size):
        end, row_dd = (row + 1) * width, 0.0
        for start in range(row * width, end, BLOCK):
            stop = start + BLOCK if start + BLOCK < end else end
            unequal, top, d, dd, aa, bb = gaps_between(start, stop, (a, b))
            if not math.isfinite(d):
                return False, 0, 0, 0.0, 0, 0.0, 0.0, 0.0, 0.0, 0.0
            if changed == 0:
                first_at = start
            changed += int(unequal)
            if top > largest:
                largest, largest_at = top, start
            sum_d += d
            row_dd += dd
            sum_aa += aa
            sum_bb += bb
            if dd <= aa and dd <= bb:  # So close that the law of cosines cancels nothing.
                sum_ab += (aa + bb - dd) / 2
            else:
                sum_ab += _products(start, stop, (a, b))[0]
        rows[row] = row_dd
        sum_dd += row_dd
    if changed:
        while load(a[first_at]) == load(b[first_at]):
            first_at += 1
        while abs(np.float64(load(b[largest_at])) - np.float64(load(a[largest_at]))) != largest:
            largest_at += 1
    return True, changed, first_at, largest, largest_at, sum_d, sum_dd, sum_aa, sum_bb, sum_ab


@kernel
def count_outside(a: Array, b: Array, atol: float, rtol: float) -> tuple[int, int]:
    """Of finite values: how many fail |a − b| ≤ atol + rtol·|b|, and the first that does."""
    failed = first_at = 0
    for i in range(a.size):
        failed += _fails(np.float64(load(a[i])), np.float64(load(b[i])), atol, rtol)
    while failed and not _fails(
        np.float64(load(a[first_at])), np.float64(load(b[first_at])), atol, rtol
    ):
        first_at += 1
    return failed, first_at


@kernel
def _fails(x: float, y: float, atol: float, rtol: float) -> bool:
    return abs(x - y) > atol + rtol * abs(y)


@reduction(2)
def _shares_of_steps(a: Items, b: Items, steps: Items) -> tuple[Term, ...]:
    step = steps.narrow()
    share = abs(b.narrow() - a.narrow()).apply("fdiv", abs(step).apply("fadd", _LEAST_STEP))
    return in_float64(greatest(share)), in_float64(dot(step, step))


@kernel
def excess(a: Array, b: Array, steps: Array) -> tuple[float, float]:
    """Of finite float32 or narrower values: the largest |b − a| in steps, and the sum of the
    steps' squares. The arithmetic is in float32, so the caller must see that the sum is in range.
    """
    worst = squares = 0.0
    for start in range(0, a.size, BLOCK):
        top, more = _shares_of_steps(start, min(start + BLOCK, a.size), (a, b, steps))
        worst = max(worst, top)
        squares += more
    return worst, squares


@reduction(3)
def _shares_of_two(
    a: Items, b: Items, first: Items, second: Items, most: Vector, more: Vector
) -> tuple[Term, ...]:
    s, t = first.narrow(), second.narrow()
    room = abs(s).apply("fmul", most).apply("fadd", abs(t).apply("fmul", more))
    share = abs(b.narrow() - a.narrow()).apply("fdiv", room.apply("fadd", _LEAST_STEP))
    return in_float64(greatest(share)), in_float64(dot(s, s)), in_float64(dot(t, t))


@kernel
def excess_of_two(
    a: Array, b: Array, first: Array, second: Array, most: float, more: float
) -> tuple[float, float, float]:
    """As `excess`, as a share of `most` of the first steps and `more` of the second together."""
    worst = squares = others = 0.0
    given = a, b, first, second, np.float32(most), np.float32(more)
    for start in range(0, a.size, BLOCK):
        top, ss, tt = _shares_of_two(start, min(start + BLOCK, a.size), given)
        worst, squares, others = max(worst, top), squares + ss, others + tt
    return worst, squares, others


@kernel
def look_up(codes: Array, table: Array, values: Array) -> None:
    for at in range(codes.size):
        values[at] = table[codes[at]]
