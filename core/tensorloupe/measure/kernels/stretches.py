"""Measuring values straight from storage, with as little Python as there can be.

Each read pushes the interpreter out of the processor's cache, so that code between two of them
takes several times as long as it would in a loop of its own, and threads queue for its lock. So a
kernel reads a local file by itself, and comes back only for a buffer that needs another look.
"""

import math
from bisect import bisect
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np

from tensorloupe.engine.chunks import BUFFER_BYTES
from tensorloupe.engine.job import Job
from tensorloupe.engine.pool import CACHE_LINE, read_buffers
from tensorloupe.measure.kernels.operands import NARROW_OPERANDS, exact_operand
from tensorloupe.storage.base import Storage
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.arrays.stores import ByteStore
from tensorloupe.tensor.arrays.strided import Strided
from tensorloupe.tensor.dtypes import Array, DType

FIGURES = 10
GAP_BYTES = 1024
"""Padding is read through. A wider gap may be a tensor that nobody has asked for."""

_FILLED = -1, 0
_NO_MARKS = 0, np.empty(0, np.uint64), np.empty(0, np.uint64), np.empty(0, np.float32)
_NO_LINES = 0, np.empty(0)


class Stretch(NamedTuple):
    """Where values lie as they are, one after another."""

    storage: Storage
    offset: int
    dtype: DType


def stretches_of(arrays: Sequence[LazyArray]) -> tuple[Stretch, ...]:
    """One for each array, or none at all unless each is flat and stored as a narrow operand."""
    found = []
    for array in arrays:
        if not (isinstance(array, Strided) and isinstance(store := array.store, ByteStore)):
            return ()
        dtype = array.dtype
        if dtype not in NARROW_OPERANDS or len(array.shape) > 1 or array.has_own_strides:
            return ()
        if not store.encoding.is_plain:
            return ()
        found.append(Stretch(store.storage, store.offset + array.offset * dtype.itemsize, dtype))
    return tuple(found)


class Sweep:
    """Fills `table` with a row of `moments` for each segment of one stretch, or of `difference`
    for two. The segments are in rising order, and none has more than `room` values."""

    def __init__(
        self, stretches: Sequence[Stretch], starts: Array, sizes: Array, room: int
    ) -> None:
        self._stretches = stretches
        self._reads = _reads(starts, sizes, room, GAP_BYTES // stretches[0].dtype.itemsize)
        self._plan = np.array(self._reads), starts, sizes
        self.table = np.zeros((len(sizes), FIGURES))

    def stops(
        self, job: Job, notable: float = math.inf, by_row: tuple[Any, ...] = ()
    ) -> Iterator[tuple[int, list[Array]]]:
        """Does the work, and gives the segments of some reads, with their values in the buffers.

        These have a segment that is not finite, or has a `notable` number of zeros or of changes.
        `by_row` is what the kernel is to note of a matrix's rows.
        """
        from tensorloupe.measure.kernels import runs

        is_pair = len(self._stretches) > 1
        kernel: Any = runs.differences_of if is_pair else runs.moments_of
        flag = np.frombuffer(job.cancel_flag, np.uint8)
        rest = self.table, float(notable), flag, by_row or (_NO_LINES if is_pair else _NO_MARKS)
        buffers = list(map(_within, self._stretches, read_buffers(len(self._stretches))))
        is_direct = all(s.dtype in NARROW_OPERANDS and s.storage.is_file for s in self._stretches)
        at, count = 0, len(self._reads)
        while at < count:
            job.check()
            done, is_notable = at, False
            if is_direct:
                with ExitStack() as stack:
                    files = [stack.enter_context(s.storage.lent(s.offset)) for s in self._stretches]
                    operands = map(exact_operand, buffers)
                    done, is_notable = kernel(*files, *operands, self._plan, (at, count), *rest)
            if done == at:
                operands = map(exact_operand, self._filled(at, buffers))
                files = [_FILLED] * len(buffers)
                done, is_notable = kernel(*files, *operands, self._plan, (at, at + 1), *rest)
            at = done
            if is_notable:
                yield from self._segments(at - 1, buffers)

    def _filled(self, read: int, buffers: Sequence[Array]) -> list[Array]:
        *_, start, count = self._reads[read]
        parts = [buffer[:count] for buffer in buffers]
        for (storage, offset, dtype), part in zip(self._stretches, parts, strict=True):
            storage.fill((offset + start * dtype.itemsize,), part.nbytes, part.view(np.uint8).data)
        return parts

    def _segments(self, read: int, buffers: Sequence[Array]) -> Iterator[tuple[int, list[Array]]]:
        (first, stop, start, _), (_, starts, sizes) = self._reads[read], self._plan
        for number in range(first, stop):
            at = starts[number] - start
            yield number, [buffer[at : at + sizes[number]] for buffer in buffers]


def _within(stretch: Stretch, buffer: Array) -> Array:
    """A copy is faster if both of its sides sit alike in their cache lines."""
    shift = 0 if stretch.offset % stretch.dtype.itemsize else stretch.offset % CACHE_LINE
    return buffer[shift : shift + BUFFER_BYTES].view(stretch.dtype)


def _reads(starts: Array, sizes: Array, room: int, gap: int) -> list[tuple[int, int, int, int]]:
    """Each one's first segment and the one after its last, and its start and size in values."""
    ends = np.maximum.accumulate(starts + sizes)
    breaks = [*(np.flatnonzero(starts[1:] - ends[:-1] > gap) + 1).tolist(), len(sizes)]
    firsts, lasts, reads, at = starts.tolist(), ends.tolist(), [], 0
    while at < len(firsts):
        stop = min(bisect(lasts, firsts[at] + room), breaks[bisect(breaks, at)])
        reads.append((at, stop, firsts[at], lasts[stop - 1] - firsts[at]))
        at = stop
    return reads
