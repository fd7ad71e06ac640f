"""Evenly spaced codes: a value is (code - zero) * scale."""

import ml_dtypes
import numpy as np

from tensorloupe.comparison.decoding.arrays import floats, require
from tensorloupe.measure.excess import Allowance
from tensorloupe.tensor.dtypes import Kind, is_numeric, kind_of
from tensorloupe.tensor.lazy import LazyArray


def scaled(
    codes: LazyArray,
    scales: LazyArray,
    zeros: LazyArray | int = 0,
    type_name: str = "",
    bits: float = 0,
) -> LazyArray:
    """`scales` and `zeros` are spread to the shape of `codes` already."""
    require(is_numeric(codes.dtype) and kind_of(scales.dtype) is Kind.FLOAT)
    if isinstance(zeros, int):
        return floats(lambda q, s: (q - zeros) * s, codes, scales, type_name=type_name, bits=bits)
    require(is_numeric(zeros.dtype))
    return floats(lambda q, s, z: (q - z) * s, codes, scales, zeros, type_name=type_name, bits=bits)


def nearest(scales: LazyArray, bits: float) -> Allowance:
    """Half a step, and what arithmetic in the type of the scales adds at the largest code."""
    precision = ml_dtypes.finfo(scales.dtype)
    slack = 2**bits * max(float(precision.eps), 2**-22)
    least = 2**bits * float(precision.smallest_subnormal)
    return Allowance(floats(lambda s: np.abs(s) + least, scales), 0.501 + slack)
