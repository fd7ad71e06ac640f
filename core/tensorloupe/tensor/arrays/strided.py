"""Strided arrays over a store: the common, fast kind of lazy array."""

from collections.abc import Callable
from math import prod

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tensorloupe.storage.base import Storage
from tensorloupe.tensor.arrays.lazy import Backing, LazyArray
from tensorloupe.tensor.arrays.stores import ByteStore, RowMajorStore, Store
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.encodings import Encoding
from tensorloupe.tensor.regions import Region, Shape, extent, row_major_strides, whole

# Reading through a gap of this many bytes costs about as much as one more system call.
_GAP_BYTES = 16 * 1024
# A read that is mostly gaps is split once it passes this size.
_SPAN_BYTES = 4 * 1024 * 1024


class Strided(LazyArray):
    """The value at an index is `store[offset + index · strides]`. Strides are not negative."""

    __slots__ = ("_strides", "offset", "store")

    def __init__(
        self, store: Store, shape: Shape, strides: Shape | None = None, offset: int = 0
    ) -> None:
        self.dtype, self.shape, self.store = store.dtype, shape, store
        self.offset = offset
        self._strides = strides

    @property
    def strides(self) -> Shape:
        return row_major_strides(self.shape) if self._strides is None else self._strides

    @property
    def has_own_strides(self) -> bool:
        return self._strides is not None

    @property
    def backing(self) -> Backing:
        return self.store.backing

    @property
    def type_name(self) -> str:
        return self.store.type_name

    def over(self, change: Callable[[LazyArray], LazyArray]) -> LazyArray:
        if not isinstance(self.store, RowMajorStore):
            return self
        store = RowMajorStore(change(self.store.array))
        return Strided(store, self.shape, self._strides, self.offset)

    def fits_its_store(self) -> bool:
        """Whether every index lies in the store. Readers check this of a file's strides."""
        if len(self.strides) != len(self.shape) or min(self.offset, 0, *self.shape) < 0:
            return False
        reach = sum((n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True))
        inside = self.size == 0 or self.offset + reach < self.store.count
        return inside and min(self.strides, default=0) >= 0

    def read(self, region: Region, buffer: Array | None = None) -> Array:
        if self._strides is None and len(region) == 1 and region[0].step == 1:
            return self.store.read_runs((self.offset + region[0].start,), len(region[0]), buffer)
        inner = self.shape[1:]
        if self._strides is None and inner and region[0].step == 1 and region[1:] == whole(inner):
            rows, width = region[0], prod(inner)
            starts = (self.offset + rows.start * width,)
            return self.store.read_runs(starts, len(rows) * width, buffer).reshape(extent(region))
        axes = list(zip(region, self.strides, strict=True))
        offset = self.offset + sum(span.start * stride for span, stride in axes)
        strides = tuple(span.step * stride if len(span) > 1 else 0 for span, stride in axes)
        return self._gather(offset, extent(region), strides, buffer)

    def _gather(self, offset: int, shape: Shape, strides: Shape, buffer: Array | None) -> Array:
        """Read the inner axes as one run, gaps included, and one such run for each outer index."""
        width = self.dtype.itemsize
        moving = [axis for axis, length in enumerate(shape) if length > 1 and strides[axis]]
        moving.sort(key=strides.__getitem__)
        run, outer = 1, list[int]()
        for axis in moving:
            if outer or (strides[axis] - run) * width > _GAP_BYTES:
                outer.append(axis)
            else:
                run += (shape[axis] - 1) * strides[axis]

        total = run * prod(shape[axis] for axis in outer)
        if total > prod(shape) and total * width > _SPAN_BYTES:
            return self._gather_halves(offset, shape, strides, moving[-1])

        starts, packed = [offset], list(strides)
        for axis in outer:
            packed[axis] = run * len(starts)
            starts = [start + at * strides[axis] for at in range(shape[axis]) for start in starts]
        flat = self.store.read_runs(starts, run, buffer)
        # The array interface, which as_strided goes through, does not know all of ml_dtypes' types.
        opaque = flat if flat.dtype.hasobject else flat.view(f"V{width}")
        return as_strided(opaque, shape, [stride * width for stride in packed]).view(flat.dtype)

    def _gather_halves(self, offset: int, shape: Shape, strides: Shape, axis: int) -> Array:
        middle = shape[axis] // 2
        halves = []
        for start, length in ((0, middle), (middle, shape[axis] - middle)):
            part = (*shape[:axis], length, *shape[axis + 1 :])
            half = self._gather(offset + start * strides[axis], part, strides, None)
            halves.append(half.copy(order="K"))  # Lets go of the gaps.
        return np.concatenate(halves, axis)


def stored(
    storage: Storage, offset: int, encoding: Encoding, shape: Shape, strides: Shape | None = None
) -> Strided:
    """An array that owns the bytes from `offset` on; row-major unless `strides` permutes it."""
    return Strided(ByteStore(storage, offset, prod(shape), encoding), shape, strides)
