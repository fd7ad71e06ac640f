"""Evenly spaced codes: a value is (code - zero) * scale."""

from collections.abc import Callable
from functools import lru_cache

import ml_dtypes
import numpy as np

from tensorloupe.anatomy.quantization.arrays import each_scale, require
from tensorloupe.anatomy.quantization.coded import Coded
from tensorloupe.anatomy.weight import Allowance
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import Array, DType, Kind, kind_of

SIGNED_NIBBLES = np.array([*range(8), *range(-8, 0)], np.float32)
"""The levels of 4 bits in two's complement."""


def scaled(
    codes: LazyArray,
    scales: LazyArray,
    zeros: LazyArray | int = 0,
    type_name: str = "",
    bits: float = 0,
) -> LazyArray:
    """`scales` and `zeros` are spread to the shape of `codes` already."""
    require(kind_of(scales.dtype) is Kind.FLOAT)
    return Coded(codes, scales, zeros, type_name=type_name, bits=bits)


def nearest(scales: LazyArray, bits: float, worst: float = 0.501) -> Allowance:
    """`worst` steps, and what arithmetic in the type of the scales adds at the largest code."""
    require(kind_of(scales.dtype) is Kind.FLOAT)
    steps_of, worst = _rounding(scales.dtype, bits, worst)
    return Allowance(each_scale(steps_of, scales), worst)


@lru_cache(maxsize=64)
def _rounding(dtype: DType, bits: float, worst: float) -> tuple[Callable[[Array], Array], float]:
    precision = ml_dtypes.finfo(dtype)
    slack = 2**bits * max(float(precision.eps), 2**-22)
    least = 2**bits * float(precision.smallest_subnormal)
    return lambda scales: np.abs(scales) + least, worst + slack


def compensated(scales: LazyArray, bits: float) -> Allowance:
    """For GPTQ's method, which moves later columns to make up for the errors of earlier ones.

    Nothing bounds that. On a real language model it reaches 12 steps, and 0.57 in all.
    """
    return nearest(scales, bits)._replace(worst=64, typical=0.8)
