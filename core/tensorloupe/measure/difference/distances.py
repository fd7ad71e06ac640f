"""The distances among several arrays of one shape, in one pass and in float64."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from tensorloupe.engine.chunks import CHUNK_VALUES, Chunk
from tensorloupe.measure.kernels.fused import FusedFold
from tensorloupe.measure.kernels.operands import operand
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import Array, as_reals


class DistancesFold(FusedFold[Array]):
    """Gives a row for each array: Σ(x − y)² to each other one, and Σx² in its own place.

    Each pair is subtracted before it is squared, so the least change counts in full. Inner
    products follow from these. Two more columns hold Σw(x − first)² and Σw·first², where w is the
    `importance` of each value, or 1.
    """

    def __init__(self, arrays: Sequence[LazyArray], importance: LazyArray | None = None) -> None:
        super().__init__(*arrays, *filter(None, [importance]))
        self._count = len(arrays)
        # Every array is gone through once for each other one, so all must stay in cache.
        self.chunk_values = CHUNK_VALUES * (1 if importance else 2)

    def empty(self) -> Array:
        return np.zeros((self._count, self._count + 2))

    def measure_fast(self, chunk: Chunk, /, *values: Array) -> Array:
        from tensorloupe.measure.kernels.gaps import squared_gap, squared_norm

        count, sums = self._count, self.empty()
        operands = [operand(each) for each in values[:count]]
        for n, own in enumerate(operands):
            sums[n, n] = squared_norm(own)
        # In one order of types, so that fewer kernels are compiled.
        order = sorted(range(count), key=lambda n: operands[n].dtype.num)
        for i, j in combinations(order, 2):
            sums[i, j] = sums[j, i] = squared_gap(operands[i], operands[j])
        if len(values) == count:
            sums[1:, count], sums[:, count + 1] = sums[1:, 0], sums[0, 0]
            return sums
        with np.errstate(all="ignore"):
            weights, first = as_reals(values[count]), as_reals(values[0])
            sums[:, count + 1] = np.einsum("i,i,i", weights, first, first)
            for n in range(1, count):
                gap = as_reals(values[n]) - first
                sums[n, count] = np.einsum("i,i,i", weights, gap, gap)
        return sums

    measure_carefully = measure_fast

    def merge(self, first: Array, second: Array, /) -> Array:
        with np.errstate(all="ignore"):
            return first + second
