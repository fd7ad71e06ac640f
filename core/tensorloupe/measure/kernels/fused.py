"""Folds that a compiled kernel does fast, and numpy carefully wherever the kernel declines."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import reduce
from math import prod

import numpy as np

from tensorloupe.engine.chunks import BUFFER_BYTES, CHUNK_VALUES, Chunk, flattened
from tensorloupe.engine.folds import Fold, P
from tensorloupe.measure.kernels.blocks import read_by_kernel
from tensorloupe.measure.kernels.coded import compiled
from tensorloupe.measure.kernels.operands import is_own_operand, is_small_float
from tensorloupe.measure.kernels.stretches import Sweep, stretches_of
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import Array, DType
from tensorloupe.tensor.regions import Region, whole

_TURNED_FROM = 64 * 1024


def chunk_values_of(*dtypes: DType) -> int:
    """A kernel needs no temporaries, so it can take all that a buffer holds.

    That matters: threads queue for the interpreter's lock between one chunk and the next.
    """
    widths = [4 if is_small_float(dtype) else dtype.itemsize for dtype in dtypes]
    is_fused = all(is_own_operand(dtype) or is_small_float(dtype) for dtype in dtypes)
    return BUFFER_BYTES // max(widths) if is_fused else CHUNK_VALUES


class FusedFold(Fold[P]):
    vouches = True

    def __init__(self, *arrays: LazyArray) -> None:
        self.unflattened = tuple(map(compiled, arrays))
        self.arrays = flattened(*self.unflattened)
        self.chunk_values = chunk_values_of(*(array.dtype for array in arrays))
        self.stretches = stretches_of(self.arrays)

    def read(self, array: LazyArray, region: Region, buffer: Array) -> Array:
        values = read_by_kernel(array, region, buffer)
        crossed = values.ndim == 2 and values.flags.f_contiguous and values.flags.aligned
        if not (crossed and values.size >= _TURNED_FROM and is_own_operand(values.dtype)):
            return array.row_major(values)
        from tensorloupe.measure.kernels.transposition import transpose_into

        turned, bits = np.empty(values.shape, values.dtype), f"u{values.itemsize}"
        source = values.T.view(bits)
        source.setflags(write=False)
        transpose_into(turned.view(bits), source)
        return turned

    def sweep_of(self, chunks: Sequence[Chunk]) -> Sweep:
        """For a fold that has `stretches`, and chunks that are runs of them."""
        width = prod(chunks[0].shape[1:])
        assert chunks[0].region[1:] == whole(chunks[0].shape[1:])
        spans = np.array([(chunk.region[0].start, len(chunk.region[0])) for chunk in chunks])
        starts, sizes = np.ascontiguousarray(spans.T) * width
        return Sweep(self.stretches, starts, sizes, self.chunk_values)

    @abstractmethod
    def measure_fast(self, chunk: Chunk, /, *values: Array) -> P | None:
        """Of flat values; None if the kernel cannot be trusted with them."""

    @abstractmethod
    def measure_carefully(self, chunk: Chunk, /, *values: Array) -> P:
        """Of at most `CHUNK_VALUES` flat values."""

    def measure(self, chunk: Chunk, /, *values: Array) -> P:
        flat = [each.reshape(-1) for each in values]
        if (result := self.measure_fast(chunk, *flat)) is not None:
            return result
        parts = []
        for at in range(0, flat[0].size, CHUNK_VALUES):
            place, part = chunk._replace(skip=at), [each[at : at + CHUNK_VALUES] for each in flat]
            result = self.measure_fast(place, *part) if flat[0].size > CHUNK_VALUES else None
            parts.append(self.measure_carefully(place, *part) if result is None else result)
        return reduce(self.merge, parts)
