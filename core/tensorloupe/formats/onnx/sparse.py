"""A sparse tensor, read as the dense one that it stands for."""

from collections.abc import Sequence
from functools import cached_property
from math import prod

import numpy as np

from tensorloupe.formats import limits
from tensorloupe.tensor.dtypes import Array, is_integral
from tensorloupe.tensor.errors import Error
from tensorloupe.tensor.lazy import Backing, LazyArray
from tensorloupe.tensor.regions import Shape, row_major_strides
from tensorloupe.tensor.stores import Store
from tensorloupe.tensor.strided import Strided


def dense(source: str, name: str, values: LazyArray, indices: LazyArray, shape: Shape) -> LazyArray:
    """`indices` has a row-major position for each of `values`, or a row of coordinates."""
    fault = f"{source} is damaged: the indices of {name!r} do not fit it."
    forms = ((values.size,), (values.size, len(shape)))
    if len(values.shape) != 1 or indices.shape not in forms or not is_integral(indices.dtype):
        raise Error(fault)
    if reason := limits.unstored(source, prod(shape), values.size):
        raise Error(reason)
    return Strided(_Scattered(values, indices, shape, fault), shape)


class _Scattered(Store):
    def __init__(self, values: LazyArray, indices: LazyArray, shape: Shape, fault: str) -> None:
        super().__init__(values.dtype, prod(shape))
        self._values = values
        self._indices = indices
        self._shape = shape
        self._fault = fault

    def read_runs(self, starts: Sequence[int], length: int, buffer: Array | None) -> Array:
        positions, values = self._sorted
        runs = np.zeros((len(starts), length), self.dtype)
        if self.dtype.hasobject:
            runs.fill("")
        for run, start in zip(runs, starts, strict=True):
            low, high = np.searchsorted(positions, (start, start + length))
            run[positions[low:high] - start] = values[low:high]
        return runs.reshape(-1)

    @property
    def backing(self) -> Backing:
        return self._values.backing._replace(key=None, resident=False)

    @cached_property
    def _sorted(self) -> tuple[Array, Array]:
        indices = self._indices.values().astype(np.int64)
        bounds = np.array(self._shape if indices.ndim == 2 else self.count, np.int64)
        if ((indices < 0) | (indices >= bounds)).any():
            raise Error(self._fault)
        if indices.ndim == 2:
            indices = indices @ np.array(row_major_strides(self._shape), np.int64)
        positions, order = np.unique(indices, return_index=True)
        if positions.size < indices.size:
            raise Error(self._fault)
        return positions, self._values.values()[order]
