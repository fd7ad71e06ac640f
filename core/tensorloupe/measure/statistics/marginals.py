"""A tensor's sums along each of its axes.

They are linear in the values, so they keep their likeness under quantization and fine-tuning, and
they move with the axes: transposing swaps them, reordering rows reorders one and spares the other,
and a slice's are a part of the whole's. That makes them the fingerprint for pairing by value.
"""

from typing import NamedTuple

import numpy as np

from tensorloupe.engine.chunks import BUFFER_BYTES, Chunk
from tensorloupe.engine.folds import Fold
from tensorloupe.measure.kernels.operands import is_own_operand, operand
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import Array

LONGEST = 1 << 20
"""Only so many sums are kept of an axis."""


class _Part(NamedTuple):
    axis: int
    start: int
    sums: Array


class MarginalsFold(Fold[list[_Part]]):
    """Values that are not finite count as 0. `marginals_of` reads its result."""

    def __init__(self, array: LazyArray) -> None:
        self.arrays = (array,)
        if is_own_operand(array.dtype):
            self.chunk_values = BUFFER_BYTES // array.dtype.itemsize

    def empty(self) -> list[_Part]:
        lengths = (min(length, LONGEST) for length in self.arrays[0].shape)
        return [_Part(axis, 0, np.zeros(length)) for axis, length in enumerate(lengths)]

    def measure(self, chunk: Chunk, /, *values: Array) -> list[_Part]:
        from tensorloupe.measure.kernels.sums import sum_both_ways

        shape = values[0].shape
        rows, columns = np.zeros(shape[:-1]), np.zeros(shape[-1])
        sum_both_ways(operand(values[0]), rows.reshape(-1), columns)
        leading = range(rows.ndim)
        with np.errstate(all="ignore"):
            sums = [
                rows.sum(tuple(other for other in leading if other != axis)) for axis in leading
            ]
        return [_Part(axis, chunk.region[axis].start, s) for axis, s in enumerate([*sums, columns])]

    def merge(self, first: list[_Part], second: list[_Part], /) -> list[_Part]:
        for axis, start, sums in second:
            own = first[axis]
            if own.start <= start and start + sums.size <= own.start + own.sums.size:
                with np.errstate(all="ignore"):
                    own.sums[start - own.start :][: sums.size] += sums
            elif own.start == 0 and own.sums.size == LONGEST:
                own.sums[start:] += sums[: max(LONGEST - start, 0)]
            else:
                first.append(_Part(axis, start, sums))
        return first


def marginals_of(parts: list[_Part]) -> tuple[Array, ...]:
    return tuple(part.sums for part in parts)
