"""Bytes that belong together, but lie apart."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

from tensorloupe.tensor.errors import Error
from tensorloupe.tensor.storage import Storage


class JoinedStorage(Storage):
    """Several storages end to end."""

    def __init__(self, name: str, pieces: Sequence[Storage]) -> None:
        self._pieces = pieces
        self._starts = [0, *accumulate(piece.size for piece in pieces)]
        super().__init__(name, self._starts[-1])

    def fill(self, offsets: Sequence[int], length: int, into: memoryview) -> None:
        filled = 0
        for offset in offsets:
            at, end = offset, offset + length
            if end > self.size:
                raise Error(f"{self.name} is cut off: it ends before the data that it lists.")
            while at < end:
                number = bisect_right(self._starts, at) - 1
                count = min(end, self._starts[number + 1]) - at
                part = into[filled : filled + count]
                self._pieces[number].fill((at - self._starts[number],), count, part)
                at += count
                filled += count
