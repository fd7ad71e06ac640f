"""What narrower types make of values: which hold them exactly, and what a cast would lose."""

import math
from collections.abc import Container
from functools import cache

import ml_dtypes
import numpy as np

from tensorloupe.measure.difference.casts import top_of
from tensorloupe.tensor.dtypes import Array, as_dtype, convert

CAST_TYPES = ("float16", "bfloat16", "float8_e4m3fn", "float8_e5m2")

TYPE_BITS = {
    "bool": 1,
    **dict.fromkeys(("int4", "uint4"), 4),
    **dict.fromkeys(("int8", "uint8", "float8_e4m3fn", "float8_e5m2"), 8),
    **dict.fromkeys(("bfloat16", "float16", "int16", "uint16"), 16),
    **dict.fromkeys(("float32", "int32", "uint32"), 32),
}
"""In the order of preference."""

_TRIAL_VALUES = 64


def holding_types(values: Array, known: Container[str] = ()) -> frozenset[str]:
    """The types that hold all of these 64-bit values, or are `known` to. Integers are only put in
    integer types."""
    names = [name for name in TYPE_BITS if values.dtype.kind == "f" or "float" not in name]
    trial = values[:: values.size // _TRIAL_VALUES + 1]
    return frozenset(
        name for name in names if name in known or (_holds(name, trial) and _holds(name, values))
    )


def _holds(name: str, values: Array) -> bool:
    back = convert(convert(values, as_dtype(name)), values.dtype)
    # A uint64 and a negative integer can stand for one another in both directions.
    wrapped = values.dtype.kind == "u" and values.max(initial=0) >= 2**32
    return not wrapped and np.array_equal(back, values, equal_nan=True)


def cast_losses(ordered: Array) -> Array:
    """For each of `CAST_TYPES`, how many of these ascending values overflow, and flush to zero."""

    def within(limit: float) -> int:
        return int(ordered.searchsorted(limit, "right") - ordered.searchsorted(-limit, "left"))

    limits, zeros = map(_limits, CAST_TYPES), within(0.0)
    return np.array([(ordered.size - within(top), within(least) - zeros) for least, top in limits])


@cache
def _limits(name: str) -> tuple[float, float]:
    """The largest magnitude that rounds to zero, and the largest that stays finite."""
    dtype = as_dtype(name)
    largest, step = top_of(dtype)
    tie = largest + step / 2  # It goes to the even side.
    top = math.nextafter(tie, 0) if largest / step % 2 else tie
    return float(ml_dtypes.finfo(dtype).smallest_subnormal) / 2, top
