"""PyTorch's names for dtypes and for typed storages, as encodings."""

from dataclasses import replace
from functools import cache
from math import prod

import numpy as np

from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.lazy import Backing, Unreadable
from tensorloupe.tensor.dtypes import UNKNOWN, as_dtype
from tensorloupe.tensor.encodings import Encoding, packed, plain
from tensorloupe.tensor.regions import Shape

FLOAT4_PAIR = "float4_e2m1fn_x2"

_STORAGE_TYPES = {
    "Double": "float64",
    "Float": "float32",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
    "Untyped": "uint8",
    "Bool": "bool",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
}
_SAME_IN_NUMPY = {
    *_STORAGE_TYPES.values(),
    *("uint16", "uint32", "uint64", "complex32", "bcomplex32"),
    *(f"float8_{kind}" for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")),
}
_HELD_IN = {
    "qint8": "int8",
    "quint8": "uint8",
    "qint32": "int32",
    "bits16": "uint16",
    **dict.fromkeys(("bits8", "bits1x8", "bits2x4", "bits4x2"), "uint8"),
    **{f"{kind}{bits}": f"{kind}8" for kind in ("int", "uint") for bits in range(1, 8)},
}
_PACKED_BITS = {"quint4x2": 4, "quint2x4": 2}


def storage_type(class_name: str) -> str:
    """The dtype of a class such as `torch.cuda.FloatStorage`."""
    kind = class_name.rpartition(".")[2].removesuffix("Storage").lstrip("_")
    return _STORAGE_TYPES.get(kind, kind.lower())


@cache
def encoding_of(type_name: str, *, swapped: bool = False) -> Encoding | None:
    if type_name == FLOAT4_PAIR:
        return packed(as_dtype("float4_e2m1fn"), 4)
    if type_name in _PACKED_BITS:
        return replace(packed(np.dtype("u1"), _PACKED_BITS[type_name]), name=type_name)
    if type_name in _HELD_IN:
        return replace(plain(np.dtype(_HELD_IN[type_name]), swapped=swapped), name=type_name)
    try:
        return plain(as_dtype(type_name), swapped=swapped) if type_name in _SAME_IN_NUMPY else None
    except Error:  # ml_dtypes has complex32 only from 0.6.
        return None


def unreadable(type_name: str, shape: Shape, reason: str) -> Unreadable:
    encoding = encoding_of(type_name)
    if encoding is None:
        return Unreadable(UNKNOWN, shape, reason, Backing(type_name, 8, 0))
    backing = Backing(encoding.name, encoding.bits, encoding.bytes_for(prod(shape)))
    return Unreadable(encoding.dtype, shape, reason, backing)
