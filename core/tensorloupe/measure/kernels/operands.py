"""Values in the forms that the kernels take. Importing this does not import numba."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from tensorloupe.tensor.dtypes import (
    BFLOAT16,
    Array,
    DType,
    Kind,
    as_reals,
    convert,
    kind_of,
)

_FLOAT32: DType = np.dtype(np.float32)
_FLOAT64: DType = np.dtype(np.float64)
FEWEST_FOR_KERNEL = 64 * 1024
"""numpy has done with fewer before a kernel is loaded."""

NARROW_OPERANDS: dict[DType, DType] = {
    _FLOAT32: _FLOAT32,
    BFLOAT16: np.dtype(np.uint16),
    np.dtype(np.float16): np.dtype(np.int16),
}
"""The types that a kernel takes as they are, and whose squares are always safe in float64."""


def exact_operand(values: Array) -> Array | None:
    """Contiguous values as a flat operand, or None for a type that no operand holds exactly.

    An operand is float32, float64, bfloat16 bits as uint16, or float16 bits as int16.
    """
    prepare = _preparer(values.dtype)
    if prepare is None:
        return None
    operand = prepare(values.reshape(-1))
    operand.setflags(write=False)  # numba would compile a second kernel for writable arrays.
    return operand


def is_own_operand(dtype: DType) -> bool:
    """Whether values of this type reach a kernel without a copy."""
    return dtype in NARROW_OPERANDS or dtype == _FLOAT64


def is_small_float(dtype: DType) -> bool:
    """Whether it has 8 bits or fewer, and reaches a kernel as float32."""
    return dtype.itemsize == 1 and kind_of(dtype) is Kind.FLOAT


def operand(values: Array) -> Array:
    """An operand for pictures: 64-bit integers may round, and complex values become magnitudes."""
    prepared = exact_operand(values)
    return operand(as_reals(values)) if prepared is None else prepared


@cache
def _preparer(dtype: DType) -> Callable[[Array], Array] | None:
    kind = kind_of(dtype)
    if dtype in (_FLOAT32, _FLOAT64):
        return lambda values: values
    if dtype in NARROW_OPERANDS:
        return lambda values: values.view(NARROW_OPERANDS[dtype])
    if is_small_float(dtype):
        table = convert(np.arange(256, dtype=np.uint8).view(dtype), _FLOAT32)
        return partial(_looked_up, table)
    if kind in (Kind.BOOL, Kind.INTEGER) and dtype.itemsize <= 4:
        return partial(convert, dtype=_FLOAT32 if dtype.itemsize <= 2 else _FLOAT64)
    return None


def _looked_up(table: Array, values: Array) -> Array:
    codes = values.view(np.uint8)
    if codes.size < FEWEST_FOR_KERNEL:
        return table.take(codes)
    from tensorloupe.measure.kernels.loops import look_up

    codes.setflags(write=False)
    look_up(codes, table, floats := np.empty(codes.size, _FLOAT32))
    return floats
