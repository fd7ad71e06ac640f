"""The kernel behind histograms. Importing this imports numba."""

import math

import numpy as np

from tensorloupe.measure.kernels.compiler import kernel
from tensorloupe.measure.kernels.lanes import load
from tensorloupe.tensor.dtypes import Array


@kernel
def count_into(slots: Array, values: Array, edges: Array, logarithmic: bool) -> None:
    """Count an operand's values: those below the edges, each bin, those above, those left out."""
    bins = edges.size - 1
    low, high = edges[0], edges[bins]
    start = math.log(low) if logarithmic else low
    scale = bins / ((math.log(high) if logarithmic else high) - start)
    for i in range(values.size):
        value = float(np.float64(load(values[i])))
        if logarithmic:
            value = abs(value)
        if low <= value < high:
            guess = ((math.log(value) if logarithmic else value) - start) * scale
            at = max(min(int(guess), bins - 1), 0)
            while value < edges[at]:  # The guess is rounded; the edges decide.
                at -= 1
            while value >= edges[at + 1]:
                at += 1
            slots[at + 1] += 1
        elif not math.isfinite(value) or (logarithmic and value == 0):
            slots[bins + 2] += 1
        else:
            slots[0 if value < low else bins + 1] += 1
