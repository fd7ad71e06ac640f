"""A weight with a factor for each of its rows and columns."""

from collections.abc import Callable, Iterable

import numpy as np

from tensorloupe.anatomy.quantization.arrays import FLOAT32
from tensorloupe.tensor.arrays.lazy import Backing, LazyArray
from tensorloupe.tensor.dtypes import Array, convert
from tensorloupe.tensor.regions import Region, Shape


class Rescaled(LazyArray):
    """`offset` is what the model adds to each stored value, so the factors apply to the sum."""

    __slots__ = ("_base", "_columns", "_offset", "_rows")

    def __init__(
        self, base: LazyArray, rows: Array | None, columns: Array | None, offset: float = 0.0
    ) -> None:
        super().__init__(FLOAT32, base.shape)
        self._base, self._offset = base, offset
        self._rows = None if rows is None else convert(rows, FLOAT32)
        self._columns = None if columns is None else convert(columns, FLOAT32)

    def read(self, region: Region, buffer: Array | None = None) -> Array:
        first, last = (slice(span.start, span.stop, span.step) for span in (region[0], region[-1]))
        with np.errstate(all="ignore"):
            values = self._base.values(region, buffer).astype(FLOAT32)
            if self._offset:
                values += self._offset
            if self._rows is not None:
                values *= self._rows[first, None]
            if self._columns is not None:
                values *= self._columns[last]
        return values - np.float32(self._offset) if self._offset else values

    def made_of(self, region: Region) -> Iterable[tuple[LazyArray, Region]]:
        return [(self._base, region)]

    def over(self, change: Callable[[LazyArray], LazyArray]) -> LazyArray:
        return Rescaled(change(self._base), self._rows, self._columns, self._offset)

    @property
    def strides(self) -> Shape:
        return self._base.strides

    @property
    def backing(self) -> Backing:
        return self._base.backing._replace(resident=False)
