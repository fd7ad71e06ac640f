"""ONNX's element types, and how each is laid down as bytes."""

import sys
from functools import cache, partial

import numpy as np

from tensorloupe.tensor.dtypes import Array, DType, as_dtype
from tensorloupe.tensor.encodings import Encoding, packed, plain

FLOAT, INT64, STRING = 1, 7, 8
# By their codes, from 1.
_NAMES = (
    *("float32", "uint8", "int8", "uint16", "int16", "int32", "int64", "object", "bool"),
    *("float16", "float64", "uint32", "uint64", "complex64", "complex128", "bfloat16"),
    *("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"),
    *("uint4", "int4", "float4_e2m1fn", "float8_e8m0fnu", "uint2", "int2"),
    *("float6_e2m3fn", "float6_e3m2fn"),
)
_BITS = {21: 4, 22: 4, 23: 4, 25: 2, 26: 2, 27: 6, 28: 6}


def dtype_of(code: int) -> DType | None:
    return as_dtype(_NAMES[code - 1]) if 1 <= code <= len(_NAMES) else None


@cache
def encoding_of(code: int, *, raw: bool) -> Encoding:
    """For a known number type, in `raw_data` or else in the field for its type."""
    dtype, bits = as_dtype(_NAMES[code - 1]), _BITS.get(code)
    if bits in (2, 4):
        return packed(dtype, bits)
    if bits == 6 and raw:
        return Encoding(dtype.name, dtype, 4, 3, partial(_unpack_six_bits, dtype=dtype))
    return plain(dtype, swapped=sys.byteorder == "big")


def _unpack_six_bits(raw: Array, dtype: DType) -> Array:
    a, b, c = raw.reshape(-1, 3).T
    fields = np.stack([a, a >> 6 | b << 2, b >> 4 | c << 4, c >> 2], axis=1) & 0x3F
    values: Array = fields.reshape(-1).view(dtype)
    return values
