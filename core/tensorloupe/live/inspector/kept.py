"""The values that are kept of a program's tensor."""

from typing import NamedTuple

import numpy as np

from tensorloupe.measure.samples import spread_runs
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.arrays.memory import InMemory
from tensorloupe.tensor.arrays.views import reshape
from tensorloupe.tensor.dtypes import Array, is_numeric


class Kept(NamedTuple):
    """Flat and in row-major order. Nothing writes to them."""

    sample: Array
    copy: Array | None = None
    """None if the sample is everything, or if there was no room."""


def keep(array: LazyArray, sample_limit: int, budget: int) -> tuple[LazyArray, Kept]:
    """The array to measure, which is the copy if one fits, and values that share nothing with it.

    The sample's positions depend on the size alone, so that any two layouts line up.
    """
    if not is_numeric(array.dtype):
        return array, Kept(np.empty(0, array.dtype))
    if array.size <= sample_limit:
        values = array.values().flatten()
        return InMemory(values.reshape(array.shape)), Kept(values)
    runs = spread_runs(0, array.size, sample_limit)
    if array.size * array.dtype.itemsize > budget:
        flat = reshape(array, (array.size,))
        return array, Kept(np.concatenate([flat.values((run,)) for run in runs]))
    values = array.values().flatten()
    sample = np.concatenate([values[run.start : run.stop] for run in runs])
    return InMemory(values.reshape(array.shape)), Kept(sample, values)
