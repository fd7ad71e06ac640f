"""The kernels that sum along rows and columns. Importing this imports numba."""

import numpy as np

from tensorloupe.measure.compiling import kernel
from tensorloupe.measure.lanes import load
from tensorloupe.tensor.dtypes import Array


@kernel
def sum_both_ways(values: Array, rows: Array, columns: Array) -> None:
    """Add a flat operand's finite values to the sums of their rows and of their columns."""
    width = columns.size
    for row in range(rows.size):
        line = values[row * width : (row + 1) * width]
        total = 0.0
        for column in range(width):
            value = float(np.float64(load(line[column])))
            value = value if abs(value) < np.inf else 0.0
            total += value
            columns[column] += value
        rows[row] = total


@kernel
def square_row_distances(a: Array, b: Array, rows: Array) -> None:
    """Set each row's Σ(b − a)², of flat operands. Values that are not finite on both sides count
    as equal."""
    width = a.size // rows.size
    for row in range(rows.size):
        x, y = a[row * width : (row + 1) * width], b[row * width : (row + 1) * width]
        total = 0.0
        for column in range(width):
            gap = float(np.float64(load(y[column])) - np.float64(load(x[column])))
            total += gap * gap if abs(gap) < np.inf else 0.0
        rows[row] = total
