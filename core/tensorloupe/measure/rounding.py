"""Whether one side of a pair is the other's cast."""

from functools import cache
from typing import Literal, NamedTuple

import numpy as np

from tensorloupe.measure.subtraction import subtract
from tensorloupe.tensor.dtypes import Array, DType, Kind, convert, is_numeric, kind_of, widen


class Cast(NamedTuple):
    """One way in which the types could explain a difference."""

    result: Literal["a", "b"]
    """The side that was made from the other."""
    mode: Literal["nearest", "nearest through float32", "truncated"]

    def explains(self, a: Array, b: Array) -> bool:
        """Whether every one of these flat values was made in this way."""
        source, result = (a, b) if self.result == "b" else (b, a)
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
        if result.itemsize <= 8:
            suspect = np.flatnonzero(_bits(expected) != _bits(result))
            expected, result = expected[suspect], result[suspect]  # ±0 and NaN may still agree.
        return not subtract(expected, result).any()


@cache
def possible_casts(a: DType, b: DType) -> frozenset[Cast]:
    """Only a floating type counts as a cast's result: weights cast to integers are lost."""
    casts = set()
    sides: tuple[tuple[Literal["a", "b"], DType, DType], ...] = (("b", a, b), ("a", b, a))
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
    return frozenset(casts)


def _bits(values: Array) -> Array:
    return values.view(f"u{values.itemsize}")
