"""Which tensors a cast applies to, and which values it cannot keep."""

from collections.abc import Callable, Mapping

import ml_dtypes
import numpy as np

from tensorloupe.system.errors import Error
from tensorloupe.tensor.dtypes import Array, DType, Kind, as_dtype, kind_of, native, widen
from tensorloupe.tensor.snapshot import Entry

SHORT_NAMES = {"bf16": "bfloat16", "fp16": "float16", "fp32": "float32", "fp64": "float64"}
# To numpy, f16 would mean 16 bytes.
SHORT_NAMES |= {"f16": "float16", "f32": "float32", "f64": "float64"}


def cast_type(name: str) -> DType:
    dtype = native(as_dtype(SHORT_NAMES.get(name.lower(), name.lower())))
    if kind_of(dtype) is Kind.OTHER:
        raise Error(f"{name!r} is not a numeric dtype, such as float32.")
    return dtype


def names_to_cast(
    entries: Mapping[str, Entry], dtype: DType, holds: Callable[[DType], bool]
) -> set[str]:
    """Those of the type's own kind, so that float16 leaves a model's counters and indices alone.

    If there is none, all that can be cast. A type that the target cannot hold is always cast, and
    packed codes never are.
    """
    kind = kind_of(dtype)
    barred = (Kind.OTHER,) if kind is Kind.COMPLEX else (Kind.OTHER, Kind.COMPLEX)
    types = {
        name: entry.array.dtype
        for name, entry in entries.items()
        if not entry.packed and kind_of(entry.array.dtype) not in barred
    }
    if not types:
        raise Error(
            f"None of the chosen tensors can be cast to {dtype.name}: "
            "text and packed codes never are, and complex values only to a complex type."
        )
    alike = {name for name, own in types.items() if kind_of(own) is kind}
    return (alike or set(types)) | {name for name, own in types.items() if not holds(own)}


def count_overflows(before: Array, after: Array) -> int:
    """How many values lay outside the new type's range. Rounding is no overflow."""
    old, new, kind = widen(before), widen(after), kind_of(after.dtype)
    if kind is Kind.BOOL:
        return 0
    with np.errstate(all="ignore"):
        if kind is Kind.INTEGER:
            limits = ml_dtypes.iinfo(after.dtype)
            old = np.trunc(old) if old.dtype.kind == "f" else old
            lost = ~((old >= int(limits.min)) & (old < int(limits.max) + 1))
        else:
            lost = (np.isinf(old) != np.isinf(new)) | (np.isnan(old) != np.isnan(new))
            span = ml_dtypes.finfo(after.dtype)
            if span.bits < 8:  # These have neither Inf nor NaN, and saturate.
                lost |= np.abs(old) > float(span.max)
    return int(np.count_nonzero(lost))
