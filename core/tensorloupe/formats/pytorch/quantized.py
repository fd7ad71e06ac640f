"""Quantized tensors, read as `Tensor.dequantize` gives them, with its roundings."""

from typing import Any

import numpy as np

from tensorloupe.tensor.arrays.lazy import Backing, LazyArray, Unreadable
from tensorloupe.tensor.arrays.memory import Factors
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.regions import Region, Shape

_FLOAT = np.dtype(np.float32)


def dequantized(codes: LazyArray, scale: Any, zero: Any, axis: int | None = None) -> LazyArray:
    """With an axis, `scale` and `zero` have a value for each index along it."""
    scales, zeros = _as_vector(scale), _as_vector(zero)
    for part in (codes, scales, zeros):
        if isinstance(part, Unreadable):
            backing = codes.backing._replace(nbytes=part.backing.nbytes, key=part.backing.key)
            return Unreadable(_FLOAT, codes.shape, part.reason, backing)
    if axis is not None:
        axis = range(len(codes.shape))[axis]
    length = 1 if axis is None else codes.shape[axis]
    numeric = codes.dtype.kind in "iu" and scales.dtype.kind in "if" and zeros.dtype.kind in "iuf"
    if not numeric or not scales.shape == zeros.shape == (length,):
        raise ValueError
    return Dequantized(codes, scales, zeros, axis)


def _as_vector(value: Any) -> LazyArray:
    if isinstance(value, LazyArray):
        return value
    numbers = value if isinstance(value, list) else [value]
    if not all(type(number) in (int, float) for number in numbers):
        raise TypeError
    return Factors(np.array(numbers), (len(numbers),))


class Dequantized(LazyArray):
    """`scales` has one value, or one for each index along `axis`."""

    __slots__ = ("_codes", "_zeros", "axis", "scales")

    def __init__(
        self, codes: LazyArray, scales: LazyArray, zeros: LazyArray, axis: int | None
    ) -> None:
        super().__init__(_FLOAT, codes.shape)
        self._codes = codes
        self.scales = scales
        self._zeros = zeros
        self.axis = axis

    def read(self, region: Region, buffer: Array | None = None) -> Array:
        axis = self.axis
        channels = None if axis is None else (region[axis],)
        along = [-1 if at == axis else 1 for at in range(len(region))]
        scales = self.scales.values(channels).reshape(along)
        zeros = self._zeros.values(channels).reshape(along)
        codes = self._codes.values(region, buffer)
        with np.errstate(all="ignore"):
            # One zero point is taken from the codes as integers; those of channels, as floats.
            exact = axis is None and zeros.dtype.kind != "f"
            values = codes.astype(np.int32 if exact else _FLOAT)
            values -= zeros.astype(values.dtype)
            values = values.astype(_FLOAT, copy=False)
            # Only a scale per channel, with whole zero points, is applied in double precision.
            in_double = axis is not None and zeros.dtype.kind != "f"
            values *= scales.astype(np.float64 if in_double else _FLOAT)
        return values

    @property
    def strides(self) -> Shape:
        return self._codes.strides

    @property
    def backing(self) -> Backing:
        return self._codes.backing
