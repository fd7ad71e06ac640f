"""Reading the operands of a kernel straight from storage, with as little Python as there can be.

Each chunk pushes the interpreter out of the processor's cache, so that code between two chunks
takes several times as long as it would in a loop of its own.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tensorloupe.engine.chunks import Chunk
from tensorloupe.engine.job import Job
from tensorloupe.engine.pool import CACHE_LINE, read_buffers
from tensorloupe.measure.kernels.operands import NARROW_OPERANDS
from tensorloupe.storage.base import Storage
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.arrays.stores import ByteStore
from tensorloupe.tensor.arrays.strided import Strided
from tensorloupe.tensor.dtypes import Array, DType


class Stretch(NamedTuple):
    """Where the items of an operand lie, one after another."""

    storage: Storage
    offset: int
    dtype: DType


def stretches_of(arrays: Sequence[LazyArray]) -> tuple[Stretch, ...]:
    """One for each array, or none at all unless each is flat and stored as a narrow operand."""
    found = []
    for array in arrays:
        if not (isinstance(array, Strided) and isinstance(store := array.store, ByteStore)):
            return ()
        dtype = NARROW_OPERANDS.get(array.dtype)
        if dtype is None or len(array.shape) > 1 or array.has_own_strides:
            return ()
        if not store.encoding.is_plain:
            return ()
        found.append(Stretch(store.storage, store.offset + array.offset * dtype.itemsize, dtype))
    return tuple(found)


def read_operands(
    stretches: Sequence[Stretch], chunks: Sequence[Chunk], job: Job
) -> Iterator[tuple[Chunk, list[Array]]]:
    """Each chunk with its operands, which the next overwrites."""
    size, operands, targets = 0, list[Array](), list[tuple[Storage, int, int, memoryview]]()
    for chunk in chunks:
        job.check()
        (span,) = chunk.region
        if len(span) != size:
            size, operands, targets = len(span), [], []
            for stretch, buffer in zip(stretches, read_buffers(len(stretches)), strict=True):
                storage, offset, dtype = stretch
                width = dtype.itemsize
                # A copy is faster if both of its sides sit alike in their cache lines.
                shift = 0 if offset % width else offset % CACHE_LINE
                raw = buffer[shift : shift + size * width]
                targets.append((storage, offset, width, raw.data))
                operands.append(raw.view(dtype))
                operands[-1].setflags(write=False)
        for storage, offset, width, target in targets:
            storage.fill((offset + span.start * width,), size * width, target)
        yield chunk, operands
