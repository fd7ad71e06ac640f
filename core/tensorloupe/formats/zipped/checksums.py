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

from tensorloupe.tensor.checked import Checked, Delegate, Receipt
from tensorloupe.tensor.errors import Error
from tensorloupe.tensor.storage import RemoteRange, Storage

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


def is_verifying() -> bool:
    return bool(_requests)


def mismatch(name: str) -> Error:
    return Error(f"{name} is damaged: its checksum does not match.")


class CheckedStorage(Checked):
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

    def __reduce__(self) -> tuple[type[Delegate], tuple[Storage, int]]:
        return _Summing, (self._source, self._checked_from())

    def fill(self, offsets: Sequence[int], length: int, into: memoryview) -> None:
        self._source.fill(offsets, length, into)
        if _is_checked(offsets, length, self._checked_from()):
            for run, offset in enumerate(offsets):
                for start, end in self._claim(offset, offset + length):
                    shift = run * length - offset
                    self._count(_receipt(start, into[start + shift : end + shift], self.size))
        self._judge()

    def take(self, receipts: Sequence[Receipt]) -> None:
        for receipt in receipts:
            fresh = self._claim(receipt.start, receipt.end)
            if fresh == [receipt[:2]]:
                self._count(receipt)
            else:  # Views overlap, and a CRC cannot be cut.
                self._count_by_reading(fresh)
        self._judge()

    def _checked_from(self) -> int:
        """The length of the shortest read that is worth a CRC."""
        if not self._left:
            return self.size + 1
        return 0 if self._always or _requests else self.size - _HEADER_BYTES

    def _judge(self) -> None:
        start, *rest = self._edges[:3] or [0]
        if rest == [self.size] and 0 < start <= _HEADER_BYTES:
            self._count_by_reading(self._claim(0, start))
        if not self._left and self._difference:
            raise mismatch(self.name)

    def _count_by_reading(self, ranges: list[tuple[int, int]]) -> None:
        for start, end in ranges:
            self._count(_receipt(start, self._source.read(start, end - start), self.size))

    def remote_range(self, start: int, stop: int) -> "RemoteRange | None":
        return self._source.remote_range(start, stop)

    def _count(self, receipt: Receipt) -> None:
        with self._lock:
            self._difference ^= receipt.checksum
            self._left -= receipt.end - receipt.start

    def _claim(self, start: int, end: int) -> list[tuple[int, int]]:
        """The parts of a range that no earlier read has covered."""
        with self._lock:
            edges = self._edges
            low, high = bisect_left(edges, start), bisect_right(edges, end)
            first, last = [] if low % 2 else [start], [] if high % 2 else [end]
            gaps = [*first, *edges[low:high], *last]
            edges[low:high] = first + last
        return [(a, b) for a, b in zip(gaps[::2], gaps[1::2], strict=True) if a < b]


class _Summing(Delegate):
    """A `CheckedStorage` on a worker, which reads only some of it."""

    def __init__(self, source: Storage, checked_from: int) -> None:
        super().__init__(source.name, source.size)
        self._source = source
        self._checked_from = checked_from

    def fill(self, offsets: Sequence[int], length: int, into: memoryview) -> None:
        self._source.fill(offsets, length, into)
        runs = enumerate(offsets if _is_checked(offsets, length, self._checked_from) else ())
        self.report([_receipt(at, into[n * length :][:length], self.size) for n, at in runs])


def _is_checked(offsets: Sequence[int], length: int, checked_from: int) -> bool:
    return length >= max(checked_from, 1 if len(offsets) == 1 else _SHORTEST_RUN)


def _receipt(start: int, data: bytes | memoryview, size: int) -> Receipt:
    end = start + len(data)
    return Receipt(start, end, _shifted(zlib.crc32(data), size - end))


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
