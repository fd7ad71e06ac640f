"""A sparse tensor, read as the dense one that it stands for."""

from functools import partial
from math import prod

import numpy as np

from tensorloupe.formats.common import limits
from tensorloupe.formats.common.sparse import Sparse
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.arrays.views import reshape
from tensorloupe.tensor.dtypes import Array, is_integral
from tensorloupe.tensor.regions import Shape, row_major_strides


def dense(source: str, name: str, values: LazyArray, indices: LazyArray, shape: Shape) -> LazyArray:
    """`indices` has a row-major position for each of `values`, or a row of coordinates."""
    fault = f"{source} is damaged: the indices of {name!r} do not fit it."
    forms = ((values.size,), (values.size, len(shape)))
    if len(values.shape) != 1 or indices.shape not in forms or not is_integral(indices.dtype):
        raise Error(fault)
    if reason := limits.unstored(source, prod(shape), values.size):
        raise Error(reason)
    block = (1,) * len(shape)
    cells = partial(_cells, indices, shape, fault)
    return Sparse(shape, block, reshape(values, (values.size, *block)), cells, distinct=True)


def _cells(indices: LazyArray, shape: Shape, fault: str) -> Array:
    cells = indices.values().astype(np.int64)
    bounds = np.array(shape if cells.ndim == 2 else prod(shape), np.int64)
    if ((cells < 0) | (cells >= bounds)).any():
        raise Error(fault)
    if cells.ndim == 2:
        cells = cells @ np.array(row_major_strides(shape), np.int64)
    if np.unique(cells).size < cells.size:
        raise Error(fault)
    return cells
