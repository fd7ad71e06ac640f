"""Checking a stored member against its CRC as it is read, in any order and from any thread.

A CRC costs several times as much as the read. So a large member that is read in pieces is checked
only inside `verifying()`.
"""

import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from threading import Lock

from tensorloupe.tensor.errors import Error
from tensorloupe.tensor.storage import Storage

_SMALL_BYTES = 2 * 1024 * 1024
_HEADER_BYTES = 4096
"""A member counts as read whole without this much of its start, such as an .npy's header."""
_SHORTEST_RUN = 4096
_POLYNOMIAL = 0xEDB88320

_requests: list[None] = []


@contextmanager
def verifying() -> Iterator[None]:
    """Meanwhile, check every member that gets read whole, on all threads."""
    _requests.append(None)
    try:
        yield
    finally:
        _requests.pop()


def mismatch(name: str) -> Error:
    return Error(f"{name} is damaged: its checksum does not match.")


class CheckedStorage(Storage):
    """The read that completes it fails if the CRC is wrong, and so does every later one."""

    def __init__(self, source: Storage, crc: int, *, always: bool) -> None:
        super().__init__(source.name, source.size)
        self._source = source
        self._always = always or source.size <= _SMALL_BYTES
        self._difference = crc
        """A CRC is linear: each range takes its own part out, and nothing should be left."""
        self._left = source.size
        self._edges: list[int] = []
        """The starts and ends of the ranges that have been claimed, in order."""
        self._lock = Lock()

    def fill(self, offsets: Sequence[int], length: int, into: memoryview) -> None:
        self._source.fill(offsets, length, into)
        wanted = self._always or _requests or length >= self.size - _HEADER_BYTES
        if self._left and wanted and length >= (1 if len(offsets) == 1 else _SHORTEST_RUN):
            for run, offset in enumerate(offsets):
                self._count(offset, into[run * length : (run + 1) * length])
            start, *rest = self._edges
            if rest == [self.size] and 0 < start <= _HEADER_BYTES:
                self._count(0, memoryview(self._source.read(0, start)))
        if not self._left and self._difference:
            raise mismatch(self.name)

    def _count(self, offset: int, data: memoryview) -> None:
        for start, end in self._claim(offset, offset + len(data)):
            part = _shifted(zlib.crc32(data[start - offset : end - offset]), self.size - end)
            with self._lock:
                self._difference ^= part
                self._left -= end - start

    def _claim(self, start: int, end: int) -> list[tuple[int, int]]:
        """The parts of a range that no earlier read has covered."""
        with self._lock:
            edges = self._edges
            low, high = bisect_left(edges, start), bisect_right(edges, end)
            first, last = [] if low % 2 else [start], [] if high % 2 else [end]
            gaps = [*first, *edges[low:high], *last]
            edges[low:high] = first + last
        return [(a, b) for a, b in zip(gaps[::2], gaps[1::2], strict=True) if a < b]


def _shifted(crc: int, following: int) -> int:
    """What a range with this CRC adds to that of the whole, when so many bytes follow it."""
    for bit in range(following.bit_length()):
        if following >> bit & 1:
            crc = _product(crc, _power(bit))
    return crc


@cache
def _power(bit: int) -> int:
    """x to the power of the number of bits in 2**bit bytes. The highest bit stands for x⁰."""
    return _product(_power(bit - 1), _power(bit - 1)) if bit else 1 << (31 - 8)


def _product(a: int, b: int) -> int:
    result = 0
    for bit in range(31, -1, -1):
        if a >> bit & 1:
            result ^= b
        b = b >> 1 ^ (_POLYNOMIAL if b & 1 else 0)
    return result
