"""Flat sequences of values, over which strided arrays are laid."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from tensorloupe.storage.base import Storage
from tensorloupe.tensor.arrays.lazy import Backing, LazyArray
from tensorloupe.tensor.dtypes import Array, DType
from tensorloupe.tensor.encodings import Encoding


class Store(ABC):
    """`count` values of `dtype`, read in runs."""

    __slots__ = ("count", "dtype")

    def __init__(self, dtype: DType, count: int) -> None:
        self.dtype = dtype
        self.count = count

    @abstractmethod
    def read_runs(self, starts: Sequence[int], length: int, buffer: Array | None) -> Array:
        """The `length` values from each start, end to end in one flat, contiguous array."""

    @property
    @abstractmethod
    def backing(self) -> Backing: ...

    @property
    def type_name(self) -> str:
        return self.backing.type_name


class ByteStore(Store):
    """Encoded values at an offset in a storage. The caller has checked that they lie within it."""

    __slots__ = ("encoding", "offset", "storage")

    def __init__(self, storage: Storage, offset: int, count: int, encoding: Encoding) -> None:
        self.dtype, self.count = encoding.dtype, count
        self.storage = storage
        self.offset = offset
        self.encoding = encoding

    def read_runs(self, starts: Sequence[int], length: int, buffer: Array | None) -> Array:
        per_block = self.encoding.block_values
        if per_block == 1:
            return self._read_blocks(starts, length, buffer)
        runs = []
        for start in starts:
            block, skip = divmod(start, per_block)
            blocks = -(-(skip + length) // per_block)
            values = self._read_blocks((block,), blocks, None)
            runs.append(values[skip : skip + length])
        return runs[0] if len(runs) == 1 else np.concatenate(runs)

    def _read_blocks(self, starts: Sequence[int], count: int, buffer: Array | None) -> Array:
        width = self.encoding.block_bytes
        total = len(starts) * count * width
        fits = buffer is not None and total <= buffer.size
        raw = buffer[:total] if buffer is not None and fits else np.empty(total, np.uint8)
        offsets = [self.offset + start * width for start in starts]
        self.storage.fill(offsets, count * width, raw.data)
        return self.encoding.decode(raw)

    @property
    def backing(self) -> Backing:
        encoding = self.encoding
        key = (id(self.storage), self.offset) if self.count else None
        return Backing(encoding.name, encoding.bits, encoding.bytes_for(self.count), key)

    @property
    def type_name(self) -> str:
        return self.encoding.name


class RowMajorStore(Store):
    """The values of any lazy array, in row-major order."""

    __slots__ = ("array",)

    def __init__(self, array: LazyArray) -> None:
        super().__init__(array.dtype, array.size)
        self.array = array

    def read_runs(self, starts: Sequence[int], length: int, buffer: Array | None) -> Array:
        runs = [self.array.run(start, start + length) for start in starts]
        return runs[0] if len(runs) == 1 else np.concatenate(runs)

    @property
    def backing(self) -> Backing:
        return self.array.backing._replace(resident=False)
