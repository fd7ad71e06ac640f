"""Weights that are indices into tables of their own, or only those values that are not 0."""

from functools import cached_property

import numpy as np

from tensorloupe.anatomy.quantization.arrays import FLOAT32, positions, require
from tensorloupe.anatomy.weight import Allowance
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.lazy import Backing, LazyArray
from tensorloupe.tensor.dtypes import Array, convert, is_integral, is_numeric
from tensorloupe.tensor.regions import Region, extent, row_major_strides

_TAIL = 32
"""How many gaps past the outermost level a value may have lain: clustering does not bound it."""
_RUN = 2**16


def from_palette(codes: LazyArray, tables: LazyArray) -> tuple[LazyArray, Allowance]:
    """`tables` has an axis of groups for each axis of `codes`, and then one of levels."""
    require(is_integral(codes.dtype) and codes.dtype.itemsize == 1 and is_numeric(tables.dtype))
    require(codes.size and tables.size and len(tables.shape) == len(codes.shape) + 1)
    require(all(n % groups == 0 for n, groups in zip(codes.shape, tables.shape, strict=False)))
    return _Palette(codes, tables, gaps=False), Allowance(_Palette(codes, tables, gaps=True), 0.55)


class _Palette(LazyArray):
    """Each code's level or, with `gaps`, the distance to that level's farther neighbour."""

    __slots__ = ("_codes", "_gaps", "_tables")

    def __init__(self, codes: LazyArray, tables: LazyArray, *, gaps: bool) -> None:
        super().__init__(FLOAT32, codes.shape)
        self._codes, self._tables, self._gaps = codes, tables, gaps

    def read(self, region: Region, buffer: Array | None = None) -> Array:
        *groups, count = self._tables.shape
        picks = [
            positions(span) // (length // n)
            for span, length, n in zip(region, self.shape, groups, strict=True)
        ]
        box = [range(pick.min(), pick.max() + 1) for pick in picks]
        levels = convert(self._tables.values((*box, range(count))), FLOAT32)
        codes = self._codes.values(region, buffer).view(np.uint8)
        if codes.max() >= count:
            raise Error(f"A code of {codes.max()} has no level in its table of {count}.")
        places = np.ix_(*(pick - span.start for pick, span in zip(picks, box, strict=True)))
        return np.asarray((_gaps(levels) if self._gaps else levels)[(*places, codes)])

    @property
    def backing(self) -> Backing:
        return self._codes.backing._replace(resident=False)


def _gaps(levels: Array) -> Array:
    """Unused levels are left at 0 or repeat another, and are then no neighbours of it."""
    gaps = np.empty_like(levels)
    with np.errstate(all="ignore"):
        for at in np.ndindex(levels.shape[:-1]):
            distinct, places = np.unique(levels[at], return_inverse=True)
            between = np.pad(np.diff(distinct), 1)
            wider = np.maximum(between[:-1], between[1:])
            wider[[0, -1]] *= _TAIL
            gaps[at] = wider[places]
        # Levels are rounded to float16, and coremltools clusters values rounded to 4 decimals.
        return np.asarray(gaps + np.abs(levels) * 2**-9 + 2e-4)


class Scattered(LazyArray):
    """`values` in row-major order where `mask` is not 0, and zeros elsewhere."""

    def __init__(self, values: LazyArray, mask: LazyArray) -> None:
        require(len(values.shape) == 1 and mask.shape and is_numeric(mask.dtype))
        super().__init__(values.dtype, mask.shape)
        self._values, self._mask = values, mask

    @cached_property
    def _before(self) -> Array:
        """How many values precede each run of the mask."""
        starts = range(0, self.size, _RUN)
        counts = [np.count_nonzero(self._mask.run(at, min(at + _RUN, self.size))) for at in starts]
        if sum(counts) != self._values.size:
            raise Error("A sparse weight is damaged: its mask does not fit its values.")
        return np.cumsum([0, *counts])

    def read(self, region: Region, buffer: Array | None = None) -> Array:
        axes = zip(np.ix_(*map(positions, region)), row_major_strides(self.shape), strict=True)
        places = np.asarray(sum(along * stride for along, stride in axes)).reshape(-1)
        result = np.zeros(places.size, self.dtype)
        starts = np.flatnonzero(np.diff(places // _RUN, prepend=-1))
        for first, stop in zip(starts, [*starts[1:], places.size], strict=True):
            run = int(places[first] // _RUN)
            mask = self._mask.run(run * _RUN, min((run + 1) * _RUN, self.size)) != 0
            dense = np.zeros(mask.size, self.dtype)
            dense[mask] = self._values.run(*map(int, self._before[run : run + 2]))
            result[first:stop] = dense[places[first:stop] % _RUN]
        return result.reshape(extent(region))
