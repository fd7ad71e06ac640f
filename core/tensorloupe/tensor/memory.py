"""Lazy arrays over values that are already in memory."""

import numpy as np

from tensorloupe.tensor.dtypes import Array, dtype_name, native
from tensorloupe.tensor.lazy import Backing, LazyArray
from tensorloupe.tensor.regions import Region, Shape, as_key


class InMemory(LazyArray):
    """A numpy array, shared and not copied."""

    __slots__ = ("_backing", "array")

    def __init__(self, array: Array, backing: Backing | None = None) -> None:
        super().__init__(native(array.dtype), array.shape)
        self.array = array
        self._backing = backing or _backing_of(array)

    def read(self, region: Region, buffer: Array | None = None) -> Array:
        return self.array[as_key(region)]

    @property
    def strides(self) -> Shape:
        return tuple(stride // max(self.array.itemsize, 1) for stride in self.array.strides)

    @property
    def backing(self) -> Backing:
        return self._backing


def _backing_of(array: Array) -> Backing:
    owner = array
    link: object = array
    while (link := getattr(link, "base", None)) is not None:
        if isinstance(link, np.ndarray):
            owner = link
    name = dtype_name(native(array.dtype))
    return Backing(name, 8 * array.itemsize, owner.nbytes, id(owner), resident=True)
