"""Packed varints, presented as the fixed-width integers that they stand for."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from tensorloupe.storage.base import Storage
from tensorloupe.system.errors import Error
from tensorloupe.tensor.dtypes import Array

_PAGE_BYTES = 2**14
_SCAN_BYTES = 64 * _PAGE_BYTES
LONGEST = 10
"""The bytes of a varint."""


def count_varints(packed: Storage) -> int:
    return int(_counts_before_pages(packed)[-1])


class Varints(Storage):
    """The low `width` bytes of each of `count` varints, little-endian.

    The first read passes over all of them once, to learn on which page each ends.
    """

    def __init__(self, packed: Storage, count: int, width: int, tensor: str) -> None:
        super().__init__(packed.name, count * width)
        self._packed = packed
        self._width = width
        self._tensor = tensor

    def fill(self, offsets: Sequence[int], length: int, into: memoryview) -> None:
        before, width = self._before, self._width
        target = np.frombuffer(into, np.uint8)
        done = start = 0
        page = np.empty(0, np.uint8)
        for at in offsets:
            stop = at + length
            while at < stop:
                if not start <= at < start + page.size:
                    number = int(np.searchsorted(before, at // width, "right")) - 1
                    start, page = int(before[number]) * width, self._page(number)
                piece = page[at - start : stop - start]
                if not piece.size:
                    raise self._damaged()
                target[done : done + piece.size] = piece
                done += piece.size
                at += piece.size

    @cached_property
    def _before(self) -> Array:
        counts = _counts_before_pages(self._packed)
        if counts[-1] * self._width != self.size:
            raise self._damaged()
        return counts

    def _page(self, number: int) -> Array:
        """The bytes of the integers whose varints end on a page."""
        start = number * _PAGE_BYTES
        lead = min(start, LONGEST)
        length = lead + min(_PAGE_BYTES, self._packed.size - start)
        raw = np.frombuffer(self._packed.read(start - lead, length), np.uint8)
        ends = np.flatnonzero(raw < 0x80)
        lengths = np.diff(ends, prepend=-1)[ends >= lead]
        ends = ends[ends >= lead]
        longest = int(lengths.max(initial=0))
        if longest > LONGEST:
            raise self._damaged()
        values = np.zeros(ends.size, np.uint64)
        for place in range(min(longest, -(-8 * self._width // 7))):
            digits = (raw.take(ends - lengths + 1 + place, mode="clip") & 0x7F) * (lengths > place)
            values |= digits.astype(np.uint64) << np.uint64(7 * place)
        return values.astype(f"<u{self._width}").view(np.uint8)

    def _damaged(self) -> Error:
        return Error(
            f"{self.name} is damaged: the values of {self._tensor!r} do not fit its shape."
        )


def _counts_before_pages(packed: Storage) -> Array:
    """How many varints end before each page, and last, how many there are."""
    counts = [0]
    for start in range(0, packed.size, _SCAN_BYTES):
        raw = packed.read(start, min(_SCAN_BYTES, packed.size - start))
        ends = np.frombuffer(raw, np.uint8) < 0x80
        for at in range(0, ends.size, _PAGE_BYTES):
            counts.append(counts[-1] + int(np.count_nonzero(ends[at : at + _PAGE_BYTES])))
    return np.array(counts)
