"""The kernels that sum along rows and columns. Importing this imports numba."""

import math

import numpy as np

from tensorloupe.measure.kernels.compiler import kernel
from tensorloupe.measure.kernels.lanes import load
from tensorloupe.measure.kernels.reductions import Items, Term, dot, reduction, total
from tensorloupe.measure.kernels.vectors import Vector
from tensorloupe.tensor.dtypes import Array


def _finite_or_zero(values: Vector) -> Vector:
    return abs(values).holds("<", math.inf).choose(values, 0.0)


@reduction(1)
def _sum(items: Items) -> tuple[Term, ...]:
    return (total(_finite_or_zero(items.wide())),)


@reduction(1)
def _square_distance(a: Items, b: Items) -> tuple[Term, ...]:
    gap = _finite_or_zero(b.wide() - a.wide())
    return (dot(gap, gap),)


@kernel
def sum_both_ways(values: Array, rows: Array, columns: Array) -> None:
    """Add a flat operand's finite values to the sums of their rows and of their columns."""
    width = columns.size
    for row in range(rows.size):
        rows[row] = _sum(row * width, (row + 1) * width, (values,))[0]
        line = values[row * width : (row + 1) * width]
        for column in range(width):
            value = float(np.float64(load(line[column])))
            columns[column] += value if abs(value) < np.inf else 0.0


@kernel
def square_row_distances(a: Array, b: Array, rows: Array) -> None:
    """Set each row's Σ(b − a)², of flat operands. Values that are not finite on both sides count
    as equal."""
    width = a.size // rows.size
    for row in range(rows.size):
        rows[row] = _square_distance(row * width, (row + 1) * width, (a, b))[0]
