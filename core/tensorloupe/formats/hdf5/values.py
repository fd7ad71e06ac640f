"""The arrays that a listing holds, beside those of plain bytes."""

from math import prod
from typing import NamedTuple

from tensorloupe.formats.common.ndarrays import FieldPath
from tensorloupe.formats.hdf5.isolation import in_child
from tensorloupe.storage.base import Storage
from tensorloupe.tensor.arrays.lazy import Backing, LazyArray, Unreadable
from tensorloupe.tensor.dtypes import BFLOAT16, Array, DType
from tensorloupe.tensor.regions import Region, Shape, extent

_BYTES_PER_CHUNK = 4096
"""What HDF5 holds for each chunk of one read."""
_STRING_BYTES = 64
"""Beside its text."""


class Lost(Unreadable):
    """Its values are missing, which is damage, and not merely of a kind that cannot be read."""

    __slots__ = ()


class Dataset(NamedTuple):
    name: str
    path: bytes
    number: tuple[int, int]
    """Equal for all the links to it."""
    rank: int
    chunks: Shape | None
    item_bytes: int


class Values(LazyArray):
    """A dataset, or one field of it, that h5py decodes."""

    __slots__ = ("_dataset", "_field", "_storage")

    def __init__(
        self, storage: Storage, dataset: Dataset, field: FieldPath, dtype: DType, shape: Shape
    ) -> None:
        super().__init__(dtype, shape)
        self._storage = storage
        self._dataset = dataset
        self._field = field

    def read(self, region: Region, buffer: Array | None = None) -> Array:
        dataset = self._dataset
        asked = self._work_bytes(region[: dataset.rank]), dataset, self._field, region
        values: Array = in_child("read", self._storage, repr(dataset.name), *asked)
        return values.view(BFLOAT16) if self.dtype == BFLOAT16 else values

    @property
    def grain(self) -> Shape | None:
        return self._dataset.chunks and self._dataset.chunks + self.shape[self._dataset.rank :]

    @property
    def backing(self) -> Backing:
        key = (id(self._storage), self._dataset.number, self._field)
        return super().backing._replace(key=key if self.size else None)

    def _work_bytes(self, region: Region) -> int:
        """The memory that reading it takes."""
        chunks, width = self._dataset.chunks, self._dataset.item_bytes
        if self.dtype.hasobject:
            width += _STRING_BYTES
        if not chunks:
            return prod(extent(region)) * width
        sides = zip(region, chunks, strict=True)
        touched = prod(min(len(s), abs(s[-1] // side - s[0] // side) + 1) for s, side in sides)
        return (prod(extent(region)) + prod(chunks)) * width + touched * _BYTES_PER_CHUNK
