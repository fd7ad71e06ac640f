"""Arrays laid end to end along one axis."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate

import numpy as np

from tensorloupe.tensor.arrays.lazy import Backing, LazyArray
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.regions import Region, extent


class Joined(LazyArray):
    """The parts have one type, and one shape but for that axis."""

    __slots__ = ("_axis", "_parts", "_starts")

    def __init__(self, parts: Sequence[LazyArray], axis: int) -> None:
        self._starts = list(accumulate((part.shape[axis] for part in parts), initial=0))
        shape = parts[0].shape
        super().__init__(parts[0].dtype, (*shape[:axis], self._starts[-1], *shape[axis + 1 :]))
        self._parts, self._axis = parts, axis

    def made_of(self, region: Region) -> Iterable[tuple[LazyArray, Region]]:
        axis, starts = self._axis, self._starts
        span = region[axis]
        for n in range(bisect_right(starts, span[0]) - 1, bisect_right(starts, span[-1])):
            before, through = (len(range(span.start, at, span.step)) for at in starts[n : n + 2])
            if held := span[before:through]:
                own = range(held[0] - starts[n], held[-1] - starts[n] + 1, span.step)
                yield self._parts[n], (*region[:axis], own, *region[axis + 1 :])

    def read(self, region: Region, buffer: Array | None = None) -> Array:
        wanted = list(self.made_of(region))
        if len(wanted) == 1:
            return wanted[0][0].read(wanted[0][1], buffer)
        values, at = np.empty(extent(region), self.dtype), 0
        before = (slice(None),) * self._axis
        for part, own in wanted:
            length = len(own[self._axis])
            values[(*before, slice(at, at + length))] = part.read(own, buffer)
            at += length
        return values

    def over(self, change: Callable[[LazyArray], LazyArray]) -> LazyArray:
        return Joined([change(part) for part in self._parts], self._axis)

    @property
    def backing(self) -> Backing:
        first = self._parts[0].backing
        # The parts of many tensors may lie in one rank's flat buffer.
        places = ((part.backing.key, getattr(part, "offset", 0)) for part in self._parts)
        key = first.key and ("joined", *places)
        return Backing(first.type_name, first.bits, int(self.size * first.bits / 8), key)
