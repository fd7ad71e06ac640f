"""Unevenly spaced codes: a value is levels[code] * scale."""

from functools import cache, lru_cache, partial

import ml_dtypes
import numpy as np

from tensorloupe.anatomy.quantization.arrays import FLOAT32, each_scale, floats, spread
from tensorloupe.anatomy.quantization.coded import Coded
from tensorloupe.anatomy.quantization.packed import Unpacked
from tensorloupe.anatomy.weight import Allowance
from tensorloupe.tensor.arrays.derived import Derived, Later
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.arrays.views import reshape
from tensorloupe.tensor.dtypes import Array, DType, as_dtype, convert, dtype_name


def looked_up(codes: LazyArray, table: Array) -> LazyArray:
    """`codes` are a byte wide, and `table` has a float32 for each that can occur."""
    return Derived(partial(_taken, table), FLOAT32, codes)


def _taken(table: Array, codes: Array) -> Array:
    return table.take(codes.view(np.uint8))


@cache
def levels_of(dtype: DType) -> Array:
    """The value of each bit pattern of a float type of up to 8 bits."""
    bits = ml_dtypes.finfo(dtype).bits
    return convert(np.arange(2**bits, dtype=np.uint8).view(dtype), FLOAT32)


def gaps_around(levels: Array) -> Array:
    """For each level, the distance to the farther of its two neighbours."""
    return _gaps_around(levels.tobytes(), levels.dtype)


@lru_cache(maxsize=64)
def _gaps_around(data: bytes, dtype: DType) -> Array:
    """The weights of a model share a few tables."""
    levels = np.frombuffer(data, dtype)
    distinct = np.unique(levels[np.isfinite(levels)])
    gaps = np.pad(np.diff(distinct), 1)
    places = np.searchsorted(distinct, levels).clip(max=len(gaps) - 2)
    wider: Array = np.maximum(gaps[places], gaps[places + 1])
    return wider


def as_scales(stored: LazyArray, byte_type: str = "float8_e8m0fnu") -> LazyArray:
    """Files keep scales of 8 bits as uint8 where they have no such float type."""
    dtype = as_dtype(byte_type) if stored.dtype == np.uint8 else stored.dtype
    is_narrow = dtype_name(dtype).startswith("float8")
    return looked_up(stored, levels_of(dtype)) if is_narrow else stored


def small_floats(
    codes: LazyArray, dtype: DType, scales: LazyArray, worst: float, type_name: str = ""
) -> tuple[LazyArray, Allowance]:
    """`codes` are bit patterns of `dtype`, and `scales` are spread to their shape."""
    levels = levels_of(dtype)
    return uneven(codes, levels, scales, worst, type_name, len(levels).bit_length() - 1)


def uneven(
    codes: LazyArray, levels: Array, scales: LazyArray, worst: float, type_name: str, bits: float
) -> tuple[LazyArray, Allowance]:
    values = Coded(codes, scales, levels=levels, type_name=type_name, bits=bits)
    return values, Allowance(Later(_steps_of, values), worst)


def _steps_of(values: Coded) -> LazyArray:
    assert values.levels is not None
    return Coded(values.codes, each_scale(np.abs, values.scales), levels=gaps_around(values.levels))


def searched(allowance: Allowance, bits: float) -> Allowance:
    """For a method that makes up for one value's error in others. Near 0, where the steps of
    floats are tiny, that takes any number of them."""
    return allowance._replace(worst=2.0**20, typical=0.8 if bits > 4 else 0.5)


def four_bit_floats(
    words: LazyArray, scales: LazyArray, overall: LazyArray | None = None
) -> tuple[LazyArray, Allowance]:
    """MXFP4, or NVFP4 where a scale covers 16 values. Both are packed along the last axis."""
    codes = Unpacked(words, len(words.shape) - 1, 4, words.shape[-1] * words.dtype.itemsize * 2)
    is_nv = codes.size == 16 * scales.size
    if is_nv or codes.size == 32 * scales.size:  # ModelOpt's are one long column.
        scales = reshape(scales, (*codes.shape[:-1], -1))
    scales = as_scales(scales, "float8_e4m3fn" if is_nv else "float8_e8m0fnu")
    # A float8 scale may have been rounded down by 2**-10, even to zero.
    padded = floats(lambda s: np.maximum(np.abs(s), 2**-6), scales) if is_nv else scales

    def decode(by: LazyArray) -> tuple[LazyArray, Allowance]:
        if overall is not None:
            by = floats(np.multiply, by, spread(overall, by.shape))
        # A power of two as the scale clips what lies between 6 and 8, which is a whole step.
        worst, name = (0.6, "NVFP4") if is_nv else (1.01, "MXFP4")
        return small_floats(codes, as_dtype("float4_e2m1fn"), spread(by, codes.shape), worst, name)

    return decode(scales)[0], decode(padded)[1]
