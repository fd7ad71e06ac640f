"""Folds that a compiled kernel does fast, and numpy carefully wherever the kernel declines."""

from abc import abstractmethod
from functools import reduce

from tensorloupe.engine.chunks import BUFFER_BYTES, CHUNK_VALUES, Chunk, flattened
from tensorloupe.engine.folds import Fold, P
from tensorloupe.measure.operands import is_own_operand
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.lazy import LazyArray


class FusedFold(Fold[P]):
    def __init__(self, *arrays: LazyArray) -> None:
        self.arrays = flattened(*arrays)
        # A kernel needs no temporaries, so it can take all that a buffer holds. That matters:
        # threads queue for the interpreter's lock between one chunk and the next.
        if all(is_own_operand(array.dtype) for array in arrays):
            self.chunk_values = BUFFER_BYTES // max(array.dtype.itemsize for array in arrays)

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
