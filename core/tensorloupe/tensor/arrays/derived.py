"""Lazy arrays that are computed, value by value, from others."""

from collections.abc import Callable, Iterable
from copy import copy
from functools import partial
from typing import Any, TypeVar

from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.lazy import Backing, LazyArray
from tensorloupe.tensor.dtypes import Array, DType, Kind, convert, dtype_name, kind_of
from tensorloupe.tensor.regions import Region, Shape

_A = TypeVar("_A", bound=LazyArray)


class Derived(LazyArray):
    """`function` applied to the same region of each input. The inputs have one shape.

    It has the layout and storage of the first input, and its stored type unless one is given.
    """

    __slots__ = ("_function", "_inputs", "_type_name")

    def __init__(
        self,
        function: Callable[..., Array],
        dtype: DType,
        *inputs: LazyArray,
        type_name: str | None = None,
    ) -> None:
        super().__init__(dtype, inputs[0].shape)
        self._function = function
        self._inputs = inputs
        self._type_name = type_name

    def read(self, region: Region, buffer: Array | None = None) -> Array:
        first, *others = self._inputs
        parts = [first.values(region, buffer), *(other.values(region) for other in others)]
        # Flat, because numpy turns the result of arithmetic on a 0-d array into a scalar.
        return self._applied([part.reshape(-1) for part in parts]).reshape(parts[0].shape)

    def _applied(self, parts: list[Array]) -> Array:
        return self._function(*parts)

    def over(self, change: Callable[[LazyArray], LazyArray]) -> LazyArray:
        other = copy(self)
        other._inputs = tuple(map(change, self._inputs))
        return other

    def made_of(self, region: Region) -> Iterable[tuple[LazyArray, Region]]:
        return ((array, region) for array in self._inputs)

    @property
    def strides(self) -> Shape:
        return self._inputs[0].strides

    @property
    def grain(self) -> Shape | None:
        return self._inputs[0].grain

    @property
    def backing(self) -> Backing:
        backing = self._inputs[0].backing._replace(resident=False)
        if self._type_name is None:
            return backing
        return backing._replace(type_name=self._type_name, bits=8 * self.dtype.itemsize)


class Later(LazyArray):
    """`make(source)`, made anew for each use. A model has one for every weight, and the arrays that
    it stands for would take five times the room. It has the shape and type of `source`."""

    __slots__ = ("_make", "_source")

    def __init__(self, make: Callable[[_A], LazyArray], source: _A) -> None:
        super().__init__(source.dtype, source.shape)
        self._make: Callable[[Any], LazyArray] = make
        self._source = source

    def read(self, region: Region, buffer: Array | None = None) -> Array:
        return self._make(self._source).read(region, buffer)

    def over(self, change: Callable[[LazyArray], LazyArray]) -> LazyArray:
        return change(self._make(self._source))

    def made_of(self, region: Region) -> Iterable[tuple[LazyArray, Region]]:
        return self._make(self._source).made_of(region)

    @property
    def strides(self) -> Shape:
        return self._source.strides

    @property
    def backing(self) -> Backing:
        return self._make(self._source).backing


def cast(array: LazyArray, dtype: DType) -> LazyArray:
    """`array` in another numeric type, converted as numpy's `astype` does."""
    name = dtype_name(dtype)
    if dtype == array.dtype and name == array.type_name:
        return array
    source, target = kind_of(array.dtype), kind_of(dtype)
    if Kind.OTHER in (source, target) or (source is Kind.COMPLEX and target is not Kind.COMPLEX):
        raise Error(f"{dtype_name(array.dtype)} values cannot be cast to {name}.")
    return Derived(partial(convert, dtype=dtype), dtype, array, type_name=name)
