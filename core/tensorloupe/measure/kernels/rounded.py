"""The loop that holds a quantized weight against its source. Importing this imports numba.

A few rows at a time are decoded, so that values and steps never leave the processor's first cache.
"""

import math

import numpy as np

from tensorloupe.measure.kernels.codes import decode, fill
from tensorloupe.measure.kernels.compiler import kernel, kernel_with_arrays
from tensorloupe.measure.kernels.loops import BLOCK, Gaps, difference, excess, gaps_between
from tensorloupe.tensor.dtypes import Array

Decoding = tuple[Array, Array, Array, Array, Array, int, int]
"""The arguments of `decode`, but for the values. Without codes, each value is its scale."""

_AT_ONCE = 2048


@kernel
def _some_rows(given: Decoding, start: int, values: Array) -> None:
    codes, levels, scales, zeros, biases, run, flip = given
    rows, groups = len(values), (values.shape[1] + run - 1) // run
    first, last = start * groups, (start + rows) * groups
    if not codes.size:
        fill(scales[first:last].reshape(rows, groups), run, values)
        return
    zeros = zeros[first:last] if zeros.size > 1 else zeros[:]
    biases = biases[first:last] if biases.size > 1 else biases[:]
    decode(
        codes[start : start + rows], levels, scales[first:last], zeros, biases, values, run, flip
    )


@kernel_with_arrays
def _rows_of(weight: Decoding, decoded: Array, start: int, room: Array) -> Array:
    if decoded.size:
        return decoded[start * room.shape[1] : start * room.shape[1] + room.size]
    _some_rows(weight, start, room)
    return room.reshape(-1)


@kernel_with_arrays
def _located(a: Array, weight: Decoding, decoded: Array, row: int, room: Array) -> tuple[int, int]:
    """Where the first and the largest difference are, of the rows that `room` holds."""
    start = row * room.shape[1]
    x = a[start : start + room.size]
    y = _rows_of(weight, decoded, row, room[: x.size // room.shape[1]])
    found = difference(x, y, np.empty(1))
    return start + found[2], start + found[4]


@kernel_with_arrays
def against_steps(
    a: Array, weight: Decoding, decoded: Array, steps: Decoding, room: Array
) -> tuple[Gaps, float, float]:
    """What `difference` and `excess` give for `a` and the weight, which may be `decoded` already.

    `room` is two matrices of the weight's width. Values that are far apart are left to the others,
    as those that are not finite are.
    """
    _, height, width = room.shape
    rows = a.size // width
    changed = first_row = largest_row = 0
    largest = sum_d = sum_dd = sum_aa = sum_bb = worst = squares = 0.0
    for row in range(0, rows, height):
        count = min(height, rows - row)
        x = a[row * width : (row + count) * width]
        y = _rows_of(weight, decoded, row, room[0, :count])
        for start in range(0, x.size, BLOCK):
            unequal, top, d, dd, aa, bb = gaps_between(start, min(start + BLOCK, x.size), (x, y))
            if changed == 0:
                first_row = row
            changed += int(unequal)
            if top > largest:
                largest, largest_row = top, row
            sum_d, sum_dd, sum_aa, sum_bb = sum_d + d, sum_dd + dd, sum_aa + aa, sum_bb + bb
        _some_rows(steps, row, room[1, :count])
        top, more = excess(x, y, room[1, :count].reshape(-1))
        worst, squares = max(worst, top), squares + more
    # Only then does the law of cosines cancel nothing.
    if not (math.isfinite(sum_d) and sum_dd <= min(sum_aa, sum_bb)):
        return (False, 0, 0, 0.0, 0, 0.0, 0.0, 0.0, 0.0, 0.0), 0.0, 0.0
    first_at = _located(a, weight, decoded, first_row, room[0])[0]
    largest_at = _located(a, weight, decoded, largest_row, room[0])[1]
    sum_ab = (sum_aa + sum_bb - sum_dd) / 2
    gaps = True, changed, first_at, largest, largest_at, sum_d, sum_dd, sum_aa, sum_bb, sum_ab
    return gaps, worst, squares


def room_for(width: int) -> Array:
    return np.empty((2, max(_AT_ONCE // width, 1), width), np.float32)
