"""A view with the positions along one axis in another order."""

from collections.abc import Callable

import numpy as np

from tensorloupe.tensor.arrays.lazy import Backing, LazyArray
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.regions import Region, Shape

_MOST_SPARE = 4
"""Positions are read as one run, unless that is so many times as long as what is wanted of it."""


class Reordered(LazyArray):
    """Quick where most neighbours stay near each other."""

    __slots__ = ("_axis", "_base", "_order")

    def __init__(self, base: LazyArray, axis: int, order: Array) -> None:
        super().__init__(base.dtype, (*base.shape[:axis], order.size, *base.shape[axis + 1 :]))
        self._base, self._axis, self._order = base, axis, order

    def read(self, region: Region, buffer: Array | None = None) -> Array:
        axis, span = self._axis, region[self._axis]
        wanted = self._order[span.start : span.stop : span.step]
        first, last = int(wanted.min()), int(wanted.max())
        if last - first < _MOST_SPARE * wanted.size:
            around = (*region[:axis], range(first, last + 1), *region[axis + 1 :])
            return self._base.read(around, buffer).take(wanted - first, axis)
        ordered = np.sort(wanted)
        parts = []
        for run in np.split(ordered, np.flatnonzero(np.diff(ordered) > _MOST_SPARE) + 1):
            around = (*region[:axis], range(run[0], run[-1] + 1), *region[axis + 1 :])
            parts.append(self._base.read(around).take(run - run[0], axis))
        return np.concatenate(parts, axis).take(np.searchsorted(ordered, wanted), axis)

    def over(self, change: Callable[[LazyArray], LazyArray]) -> LazyArray:
        return Reordered(change(self._base), self._axis, self._order)

    @property
    def strides(self) -> Shape:
        return self._base.strides

    @property
    def backing(self) -> Backing:
        return self._base.backing._replace(resident=False)
