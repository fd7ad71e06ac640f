"""Evenly spaced codes: a value is (code - zero) * scale."""

import ml_dtypes
import numpy as np

from tensorloupe.anatomy.quantization.arrays import floats, require
from tensorloupe.anatomy.weight import Allowance
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import Kind, kind_of


def scaled(
    codes: LazyArray,
    scales: LazyArray,
    zeros: LazyArray | int = 0,
    type_name: str = "",
    bits: float = 0,
) -> LazyArray:
    """`scales` and `zeros` are spread to the shape of `codes` already."""
    require(kind_of(scales.dtype) is Kind.FLOAT)
    if isinstance(zeros, int):
        return floats(lambda q, s: (q - zeros) * s, codes, scales, type_name=type_name, bits=bits)
    return floats(lambda q, s, z: (q - z) * s, codes, scales, zeros, type_name=type_name, bits=bits)


def nearest(scales: LazyArray, bits: float, worst: float = 0.501) -> Allowance:
    """`worst` steps, and what arithmetic in the type of the scales adds at the largest code."""
    require(kind_of(scales.dtype) is Kind.FLOAT)
    precision = ml_dtypes.finfo(scales.dtype)
    slack = 2**bits * max(float(precision.eps), 2**-22)
    least = 2**bits * float(precision.smallest_subnormal)
    return Allowance(floats(lambda s: np.abs(s) + least, scales), worst + slack)


def compensated(scales: LazyArray, bits: float) -> Allowance:
    """For GPTQ's method, which moves later columns to make up for the errors of earlier ones.

    Nothing bounds that. On a real language model it reaches 12 steps, and 0.57 in all.
    """
    return nearest(scales, bits)._replace(worst=64, typical=0.8)
