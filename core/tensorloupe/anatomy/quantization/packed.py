"""Codes that share a word with others."""

from collections.abc import Sequence

import numpy as np

from tensorloupe.anatomy.quantization.arrays import Computed, gather, positions, require
from tensorloupe.tensor.arrays.lazy import Backing, LazyArray
from tensorloupe.tensor.arrays.views import reshape, storage_order
from tensorloupe.tensor.dtypes import Array, is_numeric
from tensorloupe.tensor.regions import Region, Shape, row_major_strides

_BYTE = np.dtype(np.uint8)


class Unpacked(LazyArray):
    """`length` unsigned fields along `axis`, which lie end to end from the lowest bit on.

    If they are shuffled, `order` gives the place of each within a run of that many.
    """

    __slots__ = ("axis", "bits", "order", "words")

    def __init__(
        self, words: LazyArray, axis: int, bits: int, length: int, order: Sequence[int] = ()
    ) -> None:
        width = 8 * words.dtype.itemsize
        require(is_numeric(words.dtype) and width <= 64 and 1 <= bits <= 8 and length)
        require(words.shape[axis] == -(-length * bits // width))
        super().__init__(_BYTE, (*words.shape[:axis], length, *words.shape[axis + 1 :]))
        self.words, self.axis, self.bits, self.order = words, axis, bits, tuple(order)

    def places(self, span: range) -> tuple[Array, Array]:
        """For each of these fields, its word and its lowest bit there."""
        places, order = positions(span), self.order
        if order:
            places += np.take(order, places % len(order)) - places % len(order)
        return np.divmod(places * self.bits, 8 * self.words.dtype.itemsize)

    def read(self, region: Region, buffer: Array | None = None) -> Array:
        words, axis, width = self.words, self.axis, 8 * self.words.dtype.itemsize
        unsigned = np.dtype(f"u{words.dtype.itemsize}")

        def words_at(at: Array) -> Array:
            return gather(words, [*region[:axis], at, *region[axis + 1 :]]).view(unsigned)

        at, shifts = self.places(region[axis])
        lengthwise = [-1 if each == axis else 1 for each in range(len(region))]
        shifts = shifts.astype(unsigned).reshape(lengthwise)
        fields = words_at(at) >> shifts
        if width % self.bits:
            following = words_at(np.minimum(at + 1, words.shape[axis] - 1))
            fields |= following << 1 << (width - 1 - shifts)
        codes: Array = fields.astype(np.uint8) & ((1 << self.bits) - 1)
        return codes

    @property
    def strides(self) -> Shape:
        order = storage_order(self.words)
        strides = row_major_strides(tuple(self.shape[axis] for axis in order))
        return tuple(strides[order.index(axis)] for axis in range(len(order)))

    @property
    def backing(self) -> Backing:
        return self.words.backing._replace(resident=False)


def in_planes(words: LazyArray, bits: int, shifts: Sequence[int], shape: Shape) -> LazyArray:
    """A matrix that was cut into equal runs of rows, each of which has some bits of every word.

    `shifts` are the lowest bit of each run. The last may be cut short.
    """
    require(len(words.shape) == 2 == len(shape) and is_numeric(words.dtype))
    require(words.shape == (-(-shape[0] // len(shifts)), shape[1]))
    unsigned, rows = np.dtype(f"u{words.dtype.itemsize}"), words.shape[0]

    def read(region: Region) -> Array:
        wanted, columns = region
        parts = []
        while wanted:
            plane, start = divmod(wanted.start, rows)
            own = range(start, rows, wanted.step)[: len(wanted)]
            parts.append(words.values((own, columns)).view(unsigned) >> shifts[plane])
            wanted = wanted[len(own) :]
        codes: Array = np.concatenate(parts).astype(np.uint8, copy=False) & ((1 << bits) - 1)
        return codes

    return Computed(read, _BYTE, shape, words)


def in_blocks(words: LazyArray, count: int, block: int) -> LazyArray:
    """bitsandbytes' stream of 4 bits, the high ones first: a row for each block, if all are whole.
    Otherwise it is flat."""
    if count % block or block % (2 * words.dtype.itemsize):
        return Unpacked(reshape(words, (-1,)), 0, 4, count, order=(1, 0))
    require(2 * words.size * words.dtype.itemsize == count)
    return Unpacked(reshape(words, (count // block, -1)), 1, 4, block, order=(1, 0))
