"""B − A for any two numeric types, zero only where the values are equal."""

import numpy as np

from tensorloupe.tensor.arrays.derived import Derived
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import Array, DType, Kind, convert, is_integral, kind_of, widen

# Without its low 11 bits, a 64-bit integer is exact in a float64.
_LOW_BITS = 2**11


def subtract(a: Array, b: Array) -> Array:
    """b − a in float64 or wider. NaN against NaN, and an infinity against itself, give 0."""
    (head_a, tail_a), (head_b, tail_b) = _split(a), _split(b)
    with np.errstate(all="ignore"):
        gap: Array = (head_b - head_a) + (tail_b - tail_a)
    if np.isnan(gap).any():
        gap[(head_a == head_b) | (np.isnan(head_a) & np.isnan(head_b))] = 0
    return gap


def largest_integer_gap(a: Array, b: Array, gap: Array) -> tuple[int, int]:
    """The exact maximum of |b − a| over flat integers, and its first position."""
    size = np.abs(gap)
    top = size.max()
    if top < 2**53:
        return int(top), int(size.argmax())
    candidates = np.flatnonzero(size >= top * (1 - 2.0**-50))  # Rounding may have tied them.
    exact = np.abs(widen(b[candidates]).astype(object) - widen(a[candidates]).astype(object))
    best = int(exact.argmax())
    return int(exact[best]), int(candidates[best])


def subtracted(a: LazyArray, b: LazyArray) -> LazyArray:
    """The lazy B − A."""
    is_complex = Kind.COMPLEX in (kind_of(a.dtype), kind_of(b.dtype))
    dtype: DType = np.dtype(np.complex128 if is_complex else np.float64)
    return Derived(lambda x, y: convert(subtract(x, y), dtype), dtype, a, b, type_name=dtype.name)


def _split(values: Array) -> tuple[Array, Array | float]:
    """Two floats whose exact sum is each value."""
    wide = widen(values)
    if not is_integral(values.dtype):
        return wide, 0.0
    if values.itemsize < 8:
        return wide.astype(np.float64), 0.0
    tail = np.fmod(wide, _LOW_BITS)  # Of the value's own sign, so that the parts never cancel.
    return (wide - tail).astype(np.float64), tail.astype(np.float64)
