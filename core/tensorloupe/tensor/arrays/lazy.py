"""The lazy array: a dtype, a shape and one primitive, reading a region."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable
from math import ceil, prod
from typing import ClassVar, NamedTuple

import numpy as np

from tensorloupe.system.errors import Error
from tensorloupe.tensor.dtypes import Array, DType, Value, dtype_name, to_python
from tensorloupe.tensor.regions import (
    Index,
    Region,
    Shape,
    extent,
    regions_of_run,
    row_major_strides,
    whole,
)


class Backing(NamedTuple):
    """What lies behind an array. Its views have the same backing."""

    type_name: str
    """The stored type: the dtype's name, or that of a block type such as Q4_K."""
    bits: float
    """Stored bits for each value."""
    nbytes: int
    """The size of the whole storage."""
    key: Hashable | None = None
    """Equal for arrays that share their storage."""
    device: str = "cpu"
    resident: bool = False
    """Whether reading gives a view of memory, at no cost."""
    moving: bool = False
    """Whether a running process may change the values between two reads."""


class LazyArray(ABC):
    """Values that are read when asked for. Reading is safe from any thread."""

    __slots__ = ("dtype", "shape")

    portable: ClassVar[bool] = True
    """Whether it may be pickled for a cluster's worker, which would then read it by itself."""

    def __init__(self, dtype: DType, shape: Shape) -> None:
        self.dtype = dtype
        """The type of the decoded values, in native byte order."""
        self.shape = shape

    @abstractmethod
    def read(self, region: Region, buffer: Array | None = None) -> Array:
        """The values of a region that is not empty, in any memory layout and byte order.

        `buffer` is scratch space of bytes, in which the result may live. Raises `Error`.
        """

    @property
    def backing(self) -> Backing:
        width = self.dtype.itemsize
        return Backing(dtype_name(self.dtype), 8 * width, self.size * width)

    @property
    def type_name(self) -> str:
        """That of its backing."""
        return self.backing.type_name

    @property
    def strides(self) -> Shape:
        """In values. They also tell in which order the axes are cheapest to read."""
        return row_major_strides(self.shape)

    @property
    def grain(self) -> Shape | None:
        """The shape of the pieces that can only be decoded whole, if there are such."""
        return None

    def made_of(self, region: Region) -> Iterable[tuple["LazyArray", Region]]:
        """What reading a region reads of other arrays, if that is known: it is fetched ahead."""
        return ()

    def over(self, change: Callable[["LazyArray"], "LazyArray"]) -> "LazyArray":
        """The same view or function, of what `change` puts in place of each array that it is
        made of. That must have the same shape and type."""
        return self

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The size of these values in their stored type."""
        return ceil(self.size * self.backing.bits / 8)

    def values(self, region: Region | None = None, buffer: Array | None = None) -> Array:
        """A region, or everything, as a row-major array of `dtype`. Do not write to it."""
        if region is None:
            region = whole(self.shape)
        if not all(region):
            return np.empty(extent(region), self.dtype)
        return self.row_major(self.read(region, buffer))

    def row_major(self, values: Array) -> Array:
        """What `read` gave, as `values` gives it."""
        values = np.asarray(values, self.dtype, order="C")
        return values if values.flags.aligned else values.copy()

    def run(self, start: int, stop: int) -> Array:
        """The values at the row-major positions from `start` to `stop`."""
        parts = [self.values(part).reshape(-1) for part in regions_of_run(self.shape, start, stop)]
        if len(parts) == 1:
            return parts[0]
        return np.concatenate(parts) if parts else np.empty(0, self.dtype)

    def value_at(self, index: Index) -> Value:
        return to_python(self.values(tuple(range(at, at + 1) for at in index)))[0]


class Unreadable(LazyArray):
    """A tensor that a source lists, but whose values cannot be had."""

    __slots__ = ("_backing", "reason")

    def __init__(
        self, dtype: DType, shape: Shape, reason: str, backing: Backing | None = None
    ) -> None:
        super().__init__(dtype, shape)
        self.reason = reason
        self._backing = backing

    def read(self, region: Region, buffer: Array | None = None) -> Array:
        raise Error(self.reason)

    @property
    def backing(self) -> Backing:
        return self._backing or super().backing
