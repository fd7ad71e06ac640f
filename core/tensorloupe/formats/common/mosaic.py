"""A tensor that is put together from boxes, each stored on its own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tensorloupe.system.errors import Error, SourceChanged
from tensorloupe.tensor.arrays.lazy import LazyArray, Unreadable
from tensorloupe.tensor.dtypes import UNKNOWN, Array, DType
from tensorloupe.tensor.regions import Region, Shape, extent


@dataclass(frozen=True, slots=True)
class Tile:
    start: Shape
    shape: Shape
    open: Callable[[], LazyArray]
    """Gives an array of that shape. It is called at each read, and may raise `Error`."""

    def __reduce__(self) -> tuple[object, ...]:
        """Opened here, so that a worker is sent one array and not the plan of the checkpoint."""
        try:
            array = self.open()
        except SourceChanged:
            raise
        except Error as error:
            array = Unreadable(UNKNOWN, self.shape, str(error))
        return tile_of, (self.start, array)

    def lies_in(self, shape: Shape) -> bool:
        return len(self.start) == len(self.shape) == len(shape) and all(
            at + n <= length for at, n, length in zip(self.start, self.shape, shape, strict=True)
        )


def tile_of(start: Shape, array: LazyArray) -> Tile:
    return Tile(start, array.shape, lambda: array)


class Mosaic(LazyArray):
    """Where tiles overlap, the later one counts. Where none lies, `gap` is the value or error."""

    __slots__ = ("_ends", "_gap", "_starts", "_tiles")

    def __init__(self, dtype: DType, shape: Shape, tiles: Sequence[Tile], gap: Array | str) -> None:
        super().__init__(dtype, shape)
        self._tiles = tiles
        self._gap = gap
        table = (len(tiles), len(shape))
        self._starts = np.array([tile.start for tile in tiles], np.int64).reshape(table)
        self._ends = self._starts + np.array([t.shape for t in tiles], np.int64).reshape(table)

    def read(self, region: Region, buffer: Array | None = None) -> Array:
        first, last = [span[0] for span in region], [span[-1] for span in region]
        near = np.flatnonzero(((self._starts <= last) & (self._ends > first)).all(axis=1))
        parts = [part for n in near.tolist() if (part := _overlap(self._tiles[n], region))]
        shape = extent(region)
        if parts and extent(parts[-1][1]) == shape:
            tile, inner, _ = parts[-1]
            return tile.open().read(inner, buffer)
        values, lacking = np.empty(shape, self.dtype), np.ones(shape, bool)
        for tile, inner, place in parts:
            values[place] = tile.open().read(inner, buffer)
            lacking[place] = False
        if lacking.any():
            if isinstance(self._gap, str):
                raise Error(self._gap)
            values[lacking] = self._gap
        return values


def _overlap(tile: Tile, region: Region) -> tuple[Tile, Region, tuple[slice, ...]] | None:
    """The part of a region that a tile holds: in the tile's terms, and as a place in the result."""
    inner, place = [], []
    for span, start, length in zip(region, tile.start, tile.shape, strict=True):
        before, through = (len(range(span.start, at, span.step)) for at in (start, start + length))
        if not (held := span[before:through]):
            return None
        inner.append(range(held[0] - start, held[-1] - start + 1, span.step))
        place.append(slice(before, through))
    return tile, tuple(inner), tuple(place)
