"""Views of any lazy array: indexing, axis orders and reshaping. None of them reads a value."""

import operator
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from math import prod
from typing import SupportsIndex

import numpy as np

from tensorloupe.system.errors import BadIndex, Error
from tensorloupe.tensor.arrays.lazy import Backing, LazyArray
from tensorloupe.tensor.arrays.memory import InMemory
from tensorloupe.tensor.arrays.stores import RowMajorStore
from tensorloupe.tensor.arrays.strided import Strided
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.regions import Index, Region, Shape, extent, row_major_strides, whole


class View(LazyArray):
    """Picks a range from each axis of `base`, and shows those axes in an order of its own.

    `axes` gives the base's axis for each of the view's, or None for a new one. A base axis that it
    does not name has one index picked.
    """

    __slots__ = ("axes", "base", "picks")

    def __init__(
        self, base: LazyArray, picks: Sequence[range], axes: Sequence[int | None], shape: Shape
    ) -> None:
        super().__init__(base.dtype, shape)
        self.base = base
        self.picks = tuple(picks)
        self.axes = tuple(axes)

    @staticmethod
    def of(array: LazyArray) -> "View":
        if isinstance(array, View):
            return array
        return View(array, whole(array.shape), range(len(array.shape)), array.shape)

    def _picked(self, region: Region) -> list[range]:
        picks = list(self.picks)
        for axis, span in zip(self.axes, region, strict=True):
            if axis is not None:
                picks[axis] = picks[axis][span.start : span.stop : span.step]
        return picks

    def made_of(self, region: Region) -> Iterable[tuple[LazyArray, Region]]:
        return [(self.base, tuple(p if p.step > 0 else p[::-1] for p in self._picked(region)))]

    def read(self, region: Region, buffer: Array | None = None) -> Array:
        picks = self._picked(region)
        values = self.base.read(tuple(p if p.step > 0 else p[::-1] for p in picks), buffer)
        if backwards := [axis for axis, pick in enumerate(picks) if pick.step < 0]:
            values = np.flip(values, tuple(backwards))
        shown = [axis for axis in self.axes if axis is not None]
        hidden = [axis for axis in range(len(picks)) if axis not in shown]
        return values.transpose(shown + hidden).reshape(extent(region))

    def over(self, change: Callable[[LazyArray], LazyArray]) -> LazyArray:
        return View(change(self.base), self.picks, self.axes, self.shape)

    @property
    def strides(self) -> Shape:
        base = self.base.strides
        return tuple(0 if a is None else base[a] * self.picks[a].step for a in self.axes)

    @property
    def grain(self) -> Shape | None:
        base = self.base.grain
        return base and tuple(1 if axis is None else base[axis] for axis in self.axes)

    @property
    def backing(self) -> Backing:
        return self.base.backing

    def to_base(self, index: Index) -> Index:
        """The base's index of one of the view's values."""
        chosen = dict(zip(self.axes, index, strict=True))
        return tuple(pick[chosen.get(axis, 0)] for axis, pick in enumerate(self.picks))

    def from_base(self, index: Index) -> Index | None:
        """The view's index of one of the base's values, or None if the view leaves it out."""
        if not all(at in pick for at, pick in zip(index, self.picks, strict=True)):
            return None
        return tuple(0 if a is None else self.picks[a].index(index[a]) for a in self.axes)


def select(array: LazyArray, key: object) -> View:
    """`array[key]`, for numpy's basic indexing."""
    view = View.of(array)
    picks = list(view.picks)
    axes: list[int | None] = []
    shape = []
    remaining = enumerate(zip(view.axes, view.shape, strict=True))
    for item in _spelled_out(key, len(view.shape)):
        if item is None:
            axes.append(None)
            shape.append(1)
            continue
        number, (axis, length) = next(remaining)
        if isinstance(item, slice):
            try:
                shape.append(len(range(length)[item]))
            except (TypeError, ValueError) as error:
                raise BadIndex(f"Axis {number} cannot be sliced so: {error}.") from None
            axes.append(axis)
        else:
            if not -length <= item < length:
                raise BadIndex(f"Index {item} is out of range for axis {number} of size {length}.")
            item = slice(item % length, item % length + 1)
        if axis is not None:
            picks[axis] = picks[axis][item]
    return View(view.base, picks, axes, tuple(shape))


def _spelled_out(key: object, rank: int) -> list[int | slice | None]:
    """The items of an index, with one for every axis and no ellipsis."""
    given = list(key) if isinstance(key, tuple) else [key]
    dots = sum(item is Ellipsis for item in given)
    used = sum(item is not None for item in given) - dots
    if dots > 1:
        raise BadIndex("An index can have only one ellipsis.")
    if used > rank:
        raise BadIndex(f"The index names {used} axes, but the tensor has {rank}.")
    items: list[int | slice | None] = []
    for item in given if dots else [*given, Ellipsis]:
        if item is Ellipsis:
            items += [slice(None)] * (rank - used)
        elif item is None or isinstance(item, slice):
            items.append(item)
        elif isinstance(item, int | np.integer) and not isinstance(item, bool):
            items.append(int(item))
        else:
            raise BadIndex(
                "Only integers, slices, None and ... can index a tensor, "
                f"not a value of type {type(item).__name__}; call numpy() first for anything else."
            )
    return items


def checked_integer(value: SupportsIndex) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise BadIndex(f"{value!r} is not an integer.") from None


def checked_axis(axis: SupportsIndex, rank: int) -> int:
    number = checked_integer(axis)
    if not -rank <= number < rank:
        raise BadIndex(f"Axis {number} is out of range for {rank} axes.")
    return number % rank


def transpose(array: LazyArray, order: Sequence[int]) -> View:
    view = View.of(array)
    rank = len(view.shape)
    axes = [checked_axis(axis, rank) for axis in order]
    if sorted(axes) != list(range(rank)):
        raise BadIndex(f"{tuple(order)} is not an order of {rank} axes.")
    shape = tuple(view.shape[axis] for axis in axes)
    return View(view.base, view.picks, [view.axes[axis] for axis in axes], shape)


def reshape(array: LazyArray, shape: Sequence[int]) -> LazyArray:
    """The same values in row-major order under another shape. One length may be -1."""
    lengths = tuple(shape)
    if lengths.count(-1) == 1 and (known := -prod(lengths)) > 0:
        lengths = tuple(array.size // known if length == -1 else length for length in lengths)
    if min(lengths, default=0) < 0 or prod(lengths) != array.size:
        raise Error(f"A tensor of shape {array.shape} cannot take the shape {tuple(shape)}.")
    if lengths == array.shape:
        return array
    if isinstance(array, Strided):
        if is_row_major(array):
            return Strided(array.store, lengths, offset=array.offset)
    elif array.backing.resident and array.size:
        with suppress(ValueError):
            values = np.reshape(array.read(whole(array.shape)), lengths, copy=False)
            return InMemory(values, array.backing)
    return Strided(RowMajorStore(array), lengths)


def is_row_major(array: LazyArray) -> bool:
    """Whether the values follow one another in storage, with no gaps."""
    if isinstance(array, Strided) and not array.has_own_strides:
        return True
    axes = zip(array.shape, array.strides, row_major_strides(array.shape), strict=True)
    return all(length <= 1 or stride == wanted for length, stride, wanted in axes)


def storage_order(array: LazyArray) -> list[int]:
    """The axes, from the one that is slowest in storage to the one that is fastest."""
    strides = array.strides
    return sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))
