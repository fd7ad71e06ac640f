"""Value types: their names, kinds and widths, and conversion between them."""

from enum import Enum
from functools import cache
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import numpy.typing as npt

from tensorloupe.system.errors import Error

Array: TypeAlias = npt.NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Number: TypeAlias = int | float
Value: TypeAlias = bool | int | float | complex | str | bytes

BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
UNKNOWN: DType = np.dtype("V1")
"""Of a tensor that is listed although its type cannot be told."""


class Kind(Enum):
    BOOL = "bool"
    INTEGER = "integer"
    FLOAT = "float"
    COMPLEX = "complex"
    OTHER = "other"
    """Strings, bytes, dates and records: listed and shown, but not measured."""


def as_dtype(spec: object) -> DType:
    """The dtype that a name, a numpy or ml_dtypes type, or a torch dtype stands for."""
    if type(spec).__module__ == "torch":
        spec = str(spec).removeprefix("torch.")
    try:
        return np.dtype(spec)  # type: ignore[call-overload, no-any-return]
    except (TypeError, ValueError, SyntaxError):
        raise Error(f"{spec!r} is not a known dtype.") from None


def native(dtype: DType) -> DType:
    """`dtype` in this machine's byte order."""
    return dtype if dtype.isnative else dtype.newbyteorder("=")


@cache
def dtype_name(dtype: DType) -> str:
    """The numpy or ml_dtypes name, without a string's length. Object arrays hold strings."""
    return {"U": "str", "T": "str", "O": "str", "S": "bytes"}.get(dtype.kind, dtype.name)


@cache
def kind_of(dtype: DType) -> Kind:
    # ml_dtypes' types have no telling `dtype.kind`, but their names follow numpy's.
    name = dtype.name
    if name == "bool":
        return Kind.BOOL
    if name.startswith(("int", "uint")):
        return Kind.INTEGER
    if name.startswith(("float", "bfloat")):
        return Kind.FLOAT
    return Kind.COMPLEX if name.startswith(("complex", "bcomplex")) else Kind.OTHER


@cache
def is_numeric(dtype: DType) -> bool:
    return kind_of(dtype) is not Kind.OTHER


@cache
def is_integral(dtype: DType) -> bool:
    return kind_of(dtype) in (Kind.BOOL, Kind.INTEGER)


def convert(values: Array, dtype: DType) -> Array:
    """`values.astype(dtype)`, silent about overflow, and also between two of ml_dtypes' types."""
    with np.errstate(all="ignore"):
        if not np.can_cast(values.dtype, dtype, "unsafe"):
            values = values.astype(np.float32)
        return values.astype(dtype, copy=False)


def widen(values: Array) -> Array:
    """Numeric values, unchanged, in the 64-bit (or wider) numpy type of their kind."""
    kind = kind_of(values.dtype)
    if kind is Kind.COMPLEX:
        return values if values.itemsize >= 16 else convert(values, np.dtype(np.complex128))
    if values.itemsize >= 8:
        return values
    return convert(values, np.dtype(np.float64 if kind is Kind.FLOAT else np.int64))


def as_reals(values: Array) -> Array:
    """Numeric values as float64; complex ones by magnitude."""
    if kind_of(values.dtype) is Kind.COMPLEX:
        values = magnitudes(values)
    return convert(values, np.dtype(np.float64))


def magnitudes(values: Array) -> Array:
    """Of complex values; NaN wherever either part is."""
    wide = widen(values)
    with np.errstate(all="ignore"):
        return np.where(np.isnan(wide), np.nan, np.abs(wide))


def to_python(values: Array) -> list[Value]:
    """The values in row-major order as Python objects, exactly (but for long doubles)."""
    flat = values.reshape(-1)
    kind = kind_of(flat.dtype)
    if kind is Kind.OTHER:
        items = flat if flat.dtype.kind in "mM" else flat.tolist()
        return [item if isinstance(item, str | bytes) else str(item) for item in items]
    if kind is Kind.FLOAT:
        flat = convert(flat, np.dtype(np.float64))
    elif kind is Kind.COMPLEX:
        flat = convert(flat, np.dtype(np.complex128))
    elif kind is Kind.INTEGER:
        flat = widen(flat)
    return list(flat.tolist())
