"""A sparse tensor, read by region as a dense one."""

from collections.abc import Callable, Iterator
from functools import partial
from math import prod
from threading import Lock

import numpy as np

from tensorloupe.tensor.arrays.lazy import Backing, LazyArray
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.regions import Region, Shape, extent, ravel, whole

_BATCH = 2**18
"""Entries, or values of entries, that are handled at once."""


class Sparse(LazyArray):
    """Zeros, to which each entry of `values` is added at its cell of a grid over the first axes.

    A cell has the lengths `block`, and takes in all of the remaining axes. `values` has an axis of
    entries, then one for each axis of the tensor. `cells` gives each entry's row-major position in
    the grid; it is called at the first read, and its result is kept. With `distinct`, no cell
    repeats, and entries are put in place bit for bit.
    """

    __slots__ = ("_block", "_cells", "_distinct", "_grid", "_index", "_lock", "_values")

    def __init__(
        self,
        shape: Shape,
        block: Shape,
        values: LazyArray,
        cells: Callable[[], Array],
        *,
        distinct: bool = False,
    ) -> None:
        super().__init__(values.dtype, shape)
        self._block = block
        self._grid = tuple(length // side for length, side in zip(shape, block, strict=False))
        self._values = values
        self._cells = cells
        self._distinct = distinct
        self._index: tuple[Array, Array | None] | None = None
        self._lock = Lock()

    def __reduce__(self) -> tuple[Callable[..., "Sparse"], tuple[object, ...]]:
        make = partial(Sparse, distinct=self._distinct)
        return make, (self.shape, self._block, self._values, self._cells)

    @property
    def backing(self) -> Backing:
        return super().backing._replace(type_name=self._values.type_name)

    def read(self, region: Region, buffer: Array | None = None) -> Array:
        outer, inner = region[: len(self._block)], region[len(self._block) :]
        dense = np.zeros((prod(extent(outer)), *extent(inner)), self.dtype)
        if self.dtype.hasobject:
            dense.fill("")
        for entries, cells in self._near(outer):
            # Entries that lie close together in the file are read in one go.
            together = max(1, _BATCH // (prod(self._block) * prod(extent(inner))))
            breaks = np.flatnonzero(np.diff(entries // together)) + 1
            for some, at in zip(np.split(entries, breaks), np.split(cells, breaks), strict=True):
                span = range(int(some[0]), int(some[-1]) + 1)
                values = self._values.values((span, *whole(self._block), *inner))[some - some[0]]
                targets, inside = self._targets(at, outer)
                if self._distinct:
                    dense[targets[inside]] = values[inside]
                else:
                    with np.errstate(all="ignore"):
                        np.add.at(dense, targets[inside], values[inside])
        return dense.reshape(extent(region))

    def _near(self, outer: Region) -> Iterator[tuple[Array, Array]]:
        """The numbers and cells of the entries within a region's bounds, in batches."""
        cells, order = self._sorted()
        low = tuple(span[0] // side for span, side in zip(outer, self._block, strict=True))
        high = tuple(span[-1] // side for span, side in zip(outer, self._block, strict=True))
        first, stop = np.searchsorted(cells, (ravel(low, self._grid), ravel(high, self._grid) + 1))
        for start in range(first, stop, _BATCH):
            batch = cells[start : min(start + _BATCH, stop)]
            wanted = np.ones(len(batch), bool)
            for along, least, most in zip(self._unravel(batch), low, high, strict=True):
                wanted &= (along >= least) & (along <= most)
            picked = start + np.flatnonzero(wanted)
            if order is not None:
                picked = picked[np.argsort(order[picked])]
            if len(picked):
                yield picked if order is None else order[picked], cells[picked]

    def _targets(self, cells: Array, outer: Region) -> tuple[Array, Array]:
        """For each place in each cell, its position in the region, and whether it has one."""
        targets = np.zeros((len(cells), *self._block), np.int64)
        inside = np.ones(targets.shape, bool)
        for axis, (along, span) in enumerate(zip(self._unravel(cells), outer, strict=True)):
            side = self._block[axis]
            shape = (len(cells), *(side if a == axis else 1 for a in range(len(outer))))
            index = (along[:, None] * side + np.arange(side)).reshape(shape)
            at, rest = np.divmod(index - span.start, span.step)
            inside &= (rest == 0) & (at >= 0) & (at < len(span))
            targets = targets * len(span) + at
        return targets, inside

    def _unravel(self, cells: Array) -> tuple[Array, ...]:
        return np.unravel_index(cells, self._grid) if self._grid else ()

    def _sorted(self) -> tuple[Array, Array | None]:
        """The cells in order and, unless they are stored so, the number of the entry for each."""
        with self._lock:
            if self._index is None:
                cells = self._cells()
                if (cells[:-1] <= cells[1:]).all():
                    self._index = cells, None
                else:
                    order = np.argsort(cells, kind="stable")
                    self._index = cells[order], order
            return self._index
