"""The kernels of `loops.py`, over many tensors in one buffer. Importing this imports numba."""

from tensorloupe.measure.kernels.compiler import kernel
from tensorloupe.measure.kernels.loops import difference, moments
from tensorloupe.tensor.dtypes import Array


@kernel
def moments_of(values: Array, starts: Array, sizes: Array, table: Array) -> None:
    for n in range(sizes.size):
        at, row = starts[n], table[n]
        figures = moments(values[at : at + sizes[n]])
        row[0], row[1], row[2], row[3], row[4], row[5], row[6], row[7], row[8], row[9] = figures


@kernel
def differences_of(a: Array, b: Array, starts: Array, sizes: Array, table: Array) -> None:
    for n in range(sizes.size):
        at, row = starts[n], table[n]
        figures = difference(a[at : at + sizes[n]], b[at : at + sizes[n]], row[:1])
        row[0], row[1], row[2], row[3], row[4], row[5], row[6], row[7], row[8], row[9] = figures
