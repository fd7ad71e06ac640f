"""A pair's difference and its excess in one pass, so that a quantized weight is decoded once."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from typing import TypeAlias

import numpy as np

from tensorloupe.engine.chunks import BUFFER_BYTES, Chunk
from tensorloupe.engine.folds import Fold
from tensorloupe.engine.job import Job
from tensorloupe.engine.pool import read_buffers
from tensorloupe.measure.difference.excess import Excess, ExcessFold, is_in_range
from tensorloupe.measure.difference.figures import NONE, Difference
from tensorloupe.measure.difference.fold import DifferenceFold
from tensorloupe.measure.kernels.coded import rows_in
from tensorloupe.measure.kernels.operands import NARROW_OPERANDS, exact_operand
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.regions import Region, whole

Both: TypeAlias = tuple[Difference, Excess]

_GLANCE = 256
_NOT_DECODED = np.empty(0, np.float32)


class WithExcess(Fold[Both]):
    """`coded` is the number of the side that is quantized, or of either."""

    vouches = True

    def __init__(self, difference: DifferenceFold, excess: ExcessFold, coded: int = 1) -> None:
        self._difference, self._excess, self._coded = difference, excess, coded
        self.arrays, self.chunk_values = excess.unflattened, excess.chunk_values
        plain, weight = self.arrays[1 - coded], self.arrays[coded]
        is_narrow = plain.dtype in NARROW_OPERANDS and weight.dtype == np.float32
        self._may_fuse = is_narrow and len(self.arrays) == 3 and bool(weight.size and weight.shape)
        if self._may_fuse and rows_in(weight, _first_row(weight)):  # It needs no buffer.
            self.chunk_values = BUFFER_BYTES // plain.dtype.itemsize

    def read(self, array: LazyArray, region: Region, buffer: Array) -> Array:
        return self._excess.read(array, region, buffer)

    def empty(self) -> Both:
        return self._difference.empty(), self._excess.empty()

    def merge(self, first: Both, second: Both, /) -> Both:
        return first[0].merge(second[0]), self._excess.merge(first[1], second[1])

    def measure(self, chunk: Chunk, /, *values: Array) -> Both:
        difference = self._difference.measure(chunk, *values[:2])
        is_finite = difference.finite_count == difference.size
        excess = self._excess.of_finite(*values) if is_finite else None
        return difference, excess or self._excess.measure(chunk, *values)

    def sweep(self, chunks: Sequence[Chunk], job: Job) -> Callable[[], Both]:
        parts = []
        for chunk in chunks:
            job.check()
            parts.append(self._fused(chunk) or Fold.sweep(self, [chunk], job)())
        return lambda: reduce(self.merge, parts)

    def _fused(self, chunk: Chunk) -> Both | None:
        """None where the kernel cannot be given the chunk, or cannot be trusted with it."""
        region, coded = chunk.region, self._coded
        rows = rows_in(self.arrays[2], region) if self._may_fuse else None
        if rows is None or not self._takes_sums or (steps := rows.decoding()) is None:
            return None
        from tensorloupe.measure.kernels.rounded import against_steps, room_for

        buffers, own = read_buffers(2), rows_in(self.arrays[coded], region)
        weight, decoded = own.decoding() if own and own.width == rows.width else None, _NOT_DECODED
        if weight is None:
            decoded = self.read(self.arrays[coded], region, buffers[1]).reshape(-1)
            decoded = decoded if decoded.flags.writeable else decoded.copy()
        plain = exact_operand(self.read(self.arrays[1 - coded], region, buffers[0]))
        assert plain is not None
        room = room_for(rows.width)
        gaps, worst, squares = against_steps(plain, weight or steps, decoded, steps, room)
        if not (gaps[0] and is_in_range(squares, plain.size)):
            return None
        difference = self._difference.difference_of(chunk, plain.size, gaps, NONE)
        if coded == 0:
            difference = difference._replace(norm_a=difference.norm_b, norm_b=difference.norm_a)
        return difference, Excess(worst / self._excess.worsts[0], (math.sqrt(squares),))

    @cached_property
    def _takes_sums(self) -> bool:
        region = _first_row(self.arrays[0])
        a, b = (each.values(region).reshape(-1)[:_GLANCE] for each in self.arrays[:2])
        return not self._difference.needs_values(a, b)


def _first_row(array: LazyArray) -> Region:
    return *(range(1) for _ in array.shape[:-1]), *whole(array.shape[-1:])
