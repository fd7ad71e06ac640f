"""The fused loops behind statistics and differences. Importing this imports numba.

Each takes operands (see `operands.py`) and is compiled for a type when it first meets it. They
are for finite values: on meeting another they say so, and the caller takes the careful way.
"""

import math

import numpy as np

from tensorloupe.measure.compiling import kernel, strict_kernel
from tensorloupe.measure.lanes import greater, lesser, load
from tensorloupe.tensor.dtypes import Array

_BLOCK = 4096


@kernel
def moments(values: Array) -> tuple[bool, int, float, int, float, int, float, float, float, float]:
    """Of at least one value: whether all are finite; the number of zeros; the minimum and its
    position; the maximum and its position; the first value and the mean's distance from it; the
    sum of squared deviations from the mean; and the sum of magnitudes.
    """
    first = load(values[0])
    lowest, highest = first, first
    low_at = high_at = zeros = 0
    offset = squares = magnitude = 0.0
    for start in range(0, values.size, _BLOCK):
        block = values[start : start + _BLOCK]
        low = high = load(block[0])
        # Sums are taken around a value of the block, so that a large mean cancels nothing.
        shift = np.float64(low)
        block_sum = block_squares = block_magnitude = 0.0
        block_zeros = np.int32(0)
        for i in range(block.size):
            value = load(block[i])
            low = lesser(low, value)
            high = greater(high, value)
            block_zeros = np.int32(block_zeros + np.int32(value == 0))
            wide = np.float64(value)
            block_magnitude += abs(wide)
            deviation = wide - shift
            block_sum += deviation
            block_squares += deviation * deviation
        if not math.isfinite(block_magnitude):
            return False, 0, 0.0, 0, 0.0, 0, 0.0, 0.0, 0.0, 0.0
        if low < lowest:
            lowest, low_at = low, start
        if high > highest:
            highest, high_at = high, start
        zeros += int(block_zeros)
        magnitude += block_magnitude
        # Chan's formula joins the block to those before it.
        share = block.size / (start + block.size)
        delta = _apart(shift, np.float64(first)) + block_sum / block.size - offset
        squares += max(block_squares - block_sum * block_sum / block.size, 0.0)
        squares += delta * delta * start * share
        offset += delta * share
    while load(values[low_at]) != lowest:
        low_at += 1
    while load(values[high_at]) != highest:
        high_at += 1
    low, high, origin = np.float64(lowest), np.float64(highest), np.float64(first)
    return True, zeros, low, low_at, high, high_at, origin, offset, squares, magnitude


@strict_kernel
def _apart(x: float, y: float) -> float:
    """x − y, kept from being reordered with the sums around it."""
    return x - y


@kernel
def difference(
    a: Array, b: Array
) -> tuple[bool, int, int, float, int, float, float, float, float, float]:
    """Whether all values are finite; how many differ and the first that does; the largest |b − a|
    and its position; and the sums of |b − a|, (b − a)², a², b² and a·b.
    """
    changed = first_at = largest_at = 0
    largest = sum_d = sum_dd = sum_aa = sum_bb = sum_ab = 0.0
    for start in range(0, a.size, _BLOCK):
        block_a, block_b = a[start : start + _BLOCK], b[start : start + _BLOCK]
        block_changed = np.int32(0)
        top = d = dd = aa = bb = ab = 0.0
        for i in range(block_a.size):
            narrow_x, narrow_y = load(block_a[i]), load(block_b[i])
            block_changed = np.int32(block_changed + np.int32(narrow_x != narrow_y))
            x, y = np.float64(narrow_x), np.float64(narrow_y)
            gap = abs(y - x)
            top = greater(top, gap)
            d += gap
            dd += gap * gap
            aa += x * x
            bb += y * y
            ab += x * y
        if not math.isfinite(d):
            return False, 0, 0, 0.0, 0, 0.0, 0.0, 0.0, 0.0, 0.0
        if changed == 0:
            first_at = start
        changed += int(block_changed)
        if top > largest:
            largest, largest_at = top, start
        sum_d += d
        sum_dd += dd
        sum_aa += aa
        sum_bb += bb
        sum_ab += ab
    if changed:
        while load(a[first_at]) == load(b[first_at]):
            first_at += 1
        while abs(np.float64(load(b[largest_at])) - np.float64(load(a[largest_at]))) != largest:
            largest_at += 1
    return True, changed, first_at, largest, largest_at, sum_d, sum_dd, sum_aa, sum_bb, sum_ab


@strict_kernel
def count_outside(a: Array, b: Array, atol: float, rtol: float) -> tuple[int, int]:
    """Of finite values: how many fail |a − b| ≤ atol + rtol·|b|, and the first that does."""
    count = first_at = 0
    for i in range(a.size):
        count += _fails(np.float64(load(a[i])), np.float64(load(b[i])), atol, rtol)
    while count and not _fails(
        np.float64(load(a[first_at])), np.float64(load(b[first_at])), atol, rtol
    ):
        first_at += 1
    return count, first_at


@strict_kernel
def _fails(x: float, y: float, atol: float, rtol: float) -> bool:
    return abs(x - y) > atol + rtol * abs(y)
