"""Whether one side of a pair is the other's cast."""

import math
from functools import cache
from typing import Literal, NamedTuple, TypeAlias

import ml_dtypes
import numpy as np

from tensorloupe.anatomy.transforms import Which
from tensorloupe.measure.difference.subtraction import subtract
from tensorloupe.tensor.dtypes import (
    Array,
    DType,
    Kind,
    as_reals,
    convert,
    is_numeric,
    kind_of,
    widen,
)

Mode: TypeAlias = Literal[
    "nearest", "nearest through float32", "truncated", "onnxruntime", "onnxconverter-common"
]

ONNX_HALF_LIMITS: dict[Mode, tuple[float, float]] = {
    "onnxruntime": (5.96e-8, 65504.0),
    "onnxconverter-common": (1e-7, 1e4),
}
"""The magnitudes within which these tools keep a float16."""
MASK_MAGNITUDE = 1e30
"""From here on, a finite value stands for an infinite one."""


class Cast(NamedTuple):
    """One way in which the types could explain a difference."""

    result: Which
    """The side that was made from the other."""
    mode: Mode

    def explains(self, a: Array, b: Array) -> bool:
        """Whether every one of these flat values was made in this way."""
        source, result = (a, b) if self.result == "b" else (b, a)
        if limits := ONNX_HALF_LIMITS.get(self.mode):
            source = _kept_in_range(source, *limits)
        if self.mode == "nearest through float32":  # As torch takes float64 to 16 bits.
            source = convert(source, np.dtype(np.float32))
        expected = convert(source, result.dtype)
        if self.mode == "truncated":
            # The bits are a sign and a magnitude, so one less is one step towards zero.
            overshot = np.abs(widen(expected)) > np.abs(widen(source))
            bits = _bits(expected) - overshot
            if result.dtype.name.endswith("fnuz"):  # These have NaN in the place of −0.
                bits[overshot & (bits == 0x80)] = 0
            expected = bits.view(result.dtype)
        if self._clips(source, result):
            return False
        if result.itemsize <= 8:
            suspect = np.flatnonzero(_bits(expected) != _bits(result))
            expected, result = expected[suspect], result[suspect]  # ±0 and NaN may still agree.
        return not subtract(expected, result).any()

    def _clips(self, source: Array, result: Array) -> bool:
        """Whether a value became the type's largest from further off than rounding reaches."""
        if kind_of(result.dtype) is not Kind.FLOAT or result.itemsize > 8:
            return False
        largest, step = top_of(result.dtype)
        top, bottom = _bits(convert(np.array([largest, -largest]), result.dtype))
        bits = _bits(result)
        excess = np.abs(as_reals(source[(bits == top) | (bits == bottom)])) - largest
        return bool((excess >= step if self.mode == "truncated" else excess > step / 2).any())


@cache
def possible_casts(a: DType, b: DType, clamping: tuple[Which, ...] = ()) -> frozenset[Cast]:
    """Only a floating type counts as a cast's result: weights cast to integers are lost."""
    casts = set()
    sides: tuple[tuple[Which, DType, DType], ...] = (("b", a, b), ("a", b, a))
    for side, source, result in sides:
        kind = kind_of(result)
        if source == result or not is_numeric(source) or kind not in (Kind.FLOAT, Kind.COMPLEX):
            continue
        if (kind is Kind.COMPLEX) != (kind_of(source) is Kind.COMPLEX):
            continue
        casts.add(Cast(side, "nearest"))
        if kind is Kind.FLOAT and kind_of(source) is Kind.FLOAT and result.itemsize < 8:
            casts.add(Cast(side, "truncated"))
            if source.itemsize > 4 > result.itemsize:
                casts.add(Cast(side, "nearest through float32"))
        if side in clamping and source == np.float32 and result == np.float16:
            casts |= {Cast(side, mode) for mode in ONNX_HALF_LIMITS}
    return frozenset(casts)


@cache
def top_of(dtype: DType) -> tuple[float, float]:
    """A floating type's largest value, and the spacing of its values there."""
    info = ml_dtypes.finfo(dtype)
    largest = float(info.max)
    return largest, math.ldexp(1.0, math.frexp(largest)[1] - 1 - info.nmant)


def _kept_in_range(values: Array, least: float, most: float) -> Array:
    """Nothing underflows to zero, and a mask stays finite. A large weight still overflows."""
    sizes = np.abs(values)
    is_huge = (sizes >= MASK_MAGNITUDE) & (sizes < math.inf)
    if (is_huge | (sizes == 0)).all():
        sizes[is_huge] = most
    sizes[(sizes > 0) & (sizes < least)] = least
    return np.asarray(np.copysign(sizes, values))


def _bits(values: Array) -> Array:
    return values.view(f"u{values.itemsize}")
