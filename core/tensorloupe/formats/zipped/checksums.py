"""Checking a stored member against its CRC as it is read, in any order and from any thread.

zlib-ng's CRC multiplies without carries, and is ten times as fast as zlib's.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from threading import Lock

from zlib_ng.zlib_ng import crc32, crc32_combine

from tensorloupe.storage.base import RemoteRange, Storage
from tensorloupe.storage.checked import Checked, Delegate, Receipt
from tensorloupe.system.errors import Error

_STEP_BYTES = 2 * 1024 * 1024
_HEADER_BYTES = 4096
"""A member counts as read whole without this much of its start, such as an .npy's header."""
_SHORTEST_RUN = 32 * 1024
"""Of several in one read. Shorter ones cost more to keep count of than to read again."""

_requests: list[None] = []


@contextmanager
def verifying() -> Iterator[None]:
    """Meanwhile, cached figures count only if one scan has read all their tensors.

    Scans of parts of a remote member leave its checksum unfinished.
    """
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

    def __init__(self, source: Storage, crc: int) -> None:
        super().__init__(source.name, source.size)
        self.unread = source.size
        self._source = source
        self._difference = crc
        """A CRC is linear: each range takes its own part out, and nothing should be left."""
        self._edges: list[int] = []
        """The starts and ends of the ranges that have been counted, in order."""
        self._lock = Lock()

    def __reduce__(self) -> tuple[type[Delegate], tuple[Storage, bool]]:
        return _Summing, (self._source, bool(self.unread))

    def fill(self, offsets: Sequence[int], length: int, into: memoryview) -> None:
        self._source.fill(offsets, length, into)
        if self.unread:
            self.note_read()
            for start, data in _runs(offsets, length, into):
                self._count_data(start, data)
        self._judge()

    def take(self, receipts: Sequence[Receipt]) -> None:
        for receipt in receipts:
            if not self._count(receipt):  # Views overlap, and a CRC cannot be cut.
                self._count_by_reading(receipt.start, receipt.end)
        self._judge()

    def finish(self, check: Callable[[], None]) -> None:
        # A download is not made for a checksum alone.
        if self.unread <= _STEP_BYTES or not self.remote_range(0, self.size):
            for start in range(0, self.size if self.unread else 0, _STEP_BYTES):
                check()
                self._count_by_reading(start, min(start + _STEP_BYTES, self.size))
        self._judge()

    def remote_range(self, start: int, stop: int) -> "RemoteRange | None":
        return self._source.remote_range(start, stop)

    def _judge(self) -> None:
        if 0 < self.unread <= _HEADER_BYTES and self._edges == [self.unread, self.size]:
            self._count_by_reading(0, self.unread)
        if not self.unread and self._difference:
            raise mismatch(self.name)

    def _count_by_reading(self, start: int, end: int) -> None:
        if gaps := self._gaps(start, end):
            start, end = gaps[0][0], gaps[-1][1]
            data = memoryview(bytearray(end - start))
            self._source.fill((start,), end - start, data)
            self._count_data(start, data)

    def _count_data(self, start: int, data: memoryview) -> None:
        for low, high in self._gaps(start, start + len(data)):
            part = data[low - start : high - start]
            if not self._count(_receipt(low, part, self.size)):  # Another thread was quicker.
                self._count_data(low, part)

    def _count(self, receipt: Receipt) -> bool:
        """Unless a part of it has been counted."""
        start, end, edges = receipt.start, receipt.end, self._edges
        with self._lock:
            after = bisect_right(edges, start)
            if after % 2 or (after < len(edges) and edges[after] < end):
                return False
            low, high = bisect_left(edges, start), bisect_right(edges, end)
            edges[low:high] = ([] if low % 2 else [start]) + ([] if high % 2 else [end])
            self._difference ^= receipt.checksum
            self.unread -= end - start
        return True

    def _gaps(self, start: int, end: int) -> list[tuple[int, int]]:
        """The parts of a range that have not been counted."""
        with self._lock:
            low, high = bisect_left(self._edges, start), bisect_right(self._edges, end)
            inner = self._edges[low:high]
        ends = ([] if low % 2 else [start]) + inner + ([] if high % 2 else [end])
        return [(a, b) for a, b in zip(ends[::2], ends[1::2], strict=True) if a < b]


class _Summing(Delegate):
    """A `CheckedStorage` on a worker, which reads only some of it."""

    def __init__(self, source: Storage, is_wanted: bool) -> None:
        super().__init__(source.name, source.size)
        self._source = source
        self._is_wanted = is_wanted

    def fill(self, offsets: Sequence[int], length: int, into: memoryview) -> None:
        self._source.fill(offsets, length, into)
        runs = _runs(offsets, length, into) if self._is_wanted else ()
        self.report([_receipt(start, data, self.size) for start, data in runs])


def _runs(offsets: Sequence[int], length: int, read: memoryview) -> list[tuple[int, memoryview]]:
    if length < (1 if len(offsets) == 1 else _SHORTEST_RUN):
        return []
    return [(offset, read[run * length :][:length]) for run, offset in enumerate(offsets)]


def _receipt(start: int, data: memoryview, size: int) -> Receipt:
    """With what the range adds to the CRC of the whole."""
    end = start + len(data)
    return Receipt(start, end, crc32_combine(crc32(data), 0, size - end))
