"""The bytes of a numpy array, as .npy files and pickles hold them, as lazy arrays."""

from collections.abc import Iterator
from math import prod

import numpy as np

from tensorloupe.formats.common import limits
from tensorloupe.storage.base import Storage
from tensorloupe.tensor.arrays.lazy import LazyArray, Unreadable
from tensorloupe.tensor.arrays.stores import ByteStore
from tensorloupe.tensor.arrays.strided import Strided, stored
from tensorloupe.tensor.dtypes import UNKNOWN, Array, DType, native
from tensorloupe.tensor.encodings import plain
from tensorloupe.tensor.regions import Region, Shape, extent, row_major_strides

FieldPath = tuple[str, ...]


def fields_of(dtype: DType) -> Iterator[tuple[FieldPath, DType, int, Shape, Shape]]:
    """The plain parts of a dtype: each one's path, type, byte offset, shape and byte strides."""
    if dtype.subdtype is not None:
        item, outer = dtype.subdtype
        steps = tuple(step * item.itemsize for step in row_major_strides(outer))
        for path, part, offset, shape, strides in fields_of(item):
            yield path, part, offset, outer + shape, steps + strides
    elif dtype.names is None or dtype.fields is None:
        yield (), dtype, 0, (), ()
    else:
        for name in dtype.names:
            item, start = dtype.fields[name][:2]
            for path, part, offset, shape, strides in fields_of(item):
                yield (name, *path), part, start + offset, shape, strides


def arrays_at(
    storage: Storage, offset: int, dtype: DType, shape: Shape, *, fortran: bool
) -> Iterator[tuple[FieldPath, LazyArray]]:
    """One array, or one for each field of a structured dtype. The caller checks the length."""
    strides = row_major_strides(shape[::-1])[::-1] if fortran else row_major_strides(shape)
    for path, part, start, inner, inner_strides in fields_of(dtype):
        name = ".".join(path) or "array"
        limits.check(storage.name, part.itemsize, limits.ITEM_BYTES, "bytes in one value")
        full = limits.checked_shape(storage.name, name, shape + inner)
        if part.itemsize == 0 or part.hasobject:
            yield path, Unreadable(UNKNOWN, full, f"{storage.name} has no bytes for it.")
        elif part is dtype:
            yield path, stored(storage, offset, plain(dtype), shape, strides if fortran else None)
        else:
            store = ByteStore(storage, offset, prod(shape) * dtype.itemsize, plain(np.dtype("u1")))
            steps = (*(stride * dtype.itemsize for stride in strides), *inner_strides, 1)
            yield path, _Field(Strided(store, (*full, part.itemsize), steps, start), part)


def note_for(dtype: DType) -> str:
    return "opaque bytes: the file does not name their type" if dtype.type is np.void else ""


class _Field(LazyArray):
    """Values whose bytes are the last axis of `raw`, since a record need not align them."""

    __slots__ = ("_raw", "_stored")

    def __init__(self, raw: LazyArray, dtype: DType) -> None:
        super().__init__(native(dtype), raw.shape[:-1])
        self._raw = raw
        self._stored = dtype

    def read(self, region: Region, buffer: Array | None = None) -> Array:
        raw = self._raw.values((*region, range(self._stored.itemsize)), buffer)
        return raw.reshape(-1).view(self._stored).reshape(extent(region))
