"""Cutting arrays into chunks that are cheap to read. The cut depends on the arrays alone."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.arrays.strided import Strided
from tensorloupe.tensor.arrays.views import is_row_major, reshape, storage_order
from tensorloupe.tensor.regions import Region, Shape, extent, ravel, unravel, whole

CHUNK_VALUES = 128 * 1024
"""Few enough for numpy's temporaries of a chunk to stay in cache."""
BUFFER_BYTES = 2 * 1024 * 1024

# Arrays that lie in different orders are read in tiles, which need to be large for long runs.
_TILE_FACTOR = 4


class Chunk(NamedTuple):
    region: Region
    shape: Shape
    """Of the whole array."""
    skip: int = 0
    """How many of the region's values come before those at hand."""

    def position(self, local: int) -> int:
        """The row-major position in the whole array of the chunk's value number `local`."""
        local += self.skip
        if len(self.region) == 1:
            return self.region[0].start + local
        index = unravel(local, extent(self.region))
        return ravel(tuple(map(range.__getitem__, self.region, index)), self.shape)


class Chunks:
    """The chunks of equally shaped arrays, numbered in the first array's storage order."""

    def __init__(self, arrays: Sequence[LazyArray], limit: int = CHUNK_VALUES) -> None:
        self._shape = arrays[0].shape
        self._box = _box(arrays, limit)
        self._order = storage_order(arrays[0]) if len(self._shape) > 1 else range(len(self._shape))
        self._grid = tuple(-(-self._shape[axis] // self._box[axis]) for axis in self._order)
        self.count = prod(self._grid)
        self.values_each = prod(self._box)

    def __getitem__(self, number: int) -> Chunk:
        if self.count == 1:
            return Chunk(whole(self._shape), self._shape)
        if len(self._shape) == 1:
            start = number * self._box[0]
            return Chunk((range(start, min(start + self._box[0], self._shape[0])),), self._shape)
        region = [range(0)] * len(self._shape)
        for axis, at in zip(self._order, unravel(number, self._grid), strict=True):
            side = self._box[axis]
            region[axis] = range(at * side, min((at + 1) * side, self._shape[axis]))
        return Chunk(tuple(region), self._shape)


def flattened(*arrays: LazyArray) -> tuple[LazyArray, ...]:
    """The arrays with one axis, if that costs nothing for any of them; otherwise as they are."""
    if all((isinstance(a, Strided) or a.backing.resident) and is_row_major(a) for a in arrays):
        return tuple(reshape(array, (array.size,)) for array in arrays)
    return arrays


def _box(arrays: Sequence[LazyArray], limit: int) -> Shape:
    """The shape of a chunk: a grain, doubled along each array's fastest axis in turn."""
    shape = arrays[0].shape
    if prod(shape) <= limit:
        return tuple(max(length, 1) for length in shape)
    if len(shape) == 1 and not any(array.grain for array in arrays):
        return (limit,)
    box = [1] * len(shape)
    for grain in filter(None, (array.grain for array in arrays)):
        box = [min(max(sides), n) for n, *sides in zip(shape, box, grain, strict=True)]
    orders = [tuple(a for a in storage_order(array) if shape[a] > 1) for array in arrays]
    orders = list(dict.fromkeys(orders))
    if len(orders) > 1:
        limit *= _TILE_FACTOR
    turn = 0
    while 2 * prod(box) <= limit and tuple(box) != shape:
        order = orders[turn % len(orders)]
        axis = next(axis for axis in reversed(order) if box[axis] < shape[axis])
        box[axis] = min(2 * box[axis], shape[axis])
        turn += 1
    return tuple(box)
