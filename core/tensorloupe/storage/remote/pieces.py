"""The ranges of remote files that have been fetched or are on their way, in bounded memory."""

import threading
from bisect import bisect_right
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from operator import attrgetter
from typing import TypeAlias

from tensorloupe.storage.base import REQUEST_GAP_BYTES

Range: TypeAlias = tuple[int, int]
Data: TypeAlias = bytes | bytearray

REQUEST_BYTES = 4 * 1024 * 1024
KEPT_BYTES = 80 * 1024 * 1024
"""For all files together, with room for a pair of the tensors that the window fetches whole.
What a reader still holds comes on top."""

_KEPT_IN_PASS = 6 * REQUEST_BYTES
_REMEMBERED = 32
_OVERHEAD_BYTES = 2048
_START = attrgetter("start")

_lock = threading.RLock()


@dataclass(eq=False, slots=True)
class Piece:
    start: int
    stop: int
    data: Future[Data]
    holders: int = 0

    @property
    def is_lost(self) -> bool:
        return self.data.cancelled() or (self.data.done() and self.data.exception() is not None)


class _Kept:
    """The pieces that nobody holds, those read longest ago first."""

    def __init__(self) -> None:
        self.owners: OrderedDict[Piece, Pieces] = OrderedDict()
        self.size = 0
        self.is_sparing = False
        self._spared: deque[tuple[Pieces, int, int]] = deque(maxlen=_REMEMBERED)
        self._regretted = 0

    def add(self, piece: Piece, owner: "Pieces") -> None:
        self.owners[piece] = owner
        self.size += piece.stop - piece.start + _OVERHEAD_BYTES
        while self.size > (min(KEPT_BYTES, _KEPT_IN_PASS) if self.is_sparing else KEPT_BYTES):
            oldest, its_owner = next(iter(self.owners.items()))
            its_owner.forget(oldest)
            if self.is_sparing:
                self._spared.append((its_owner, oldest.start, oldest.stop))

    def spare(self, is_on: bool) -> None:
        with _lock:
            self.is_sparing, self._regretted = is_on, 0
            self._spared.clear()

    def note_fetch(self, owner: "Pieces", start: int, stop: int) -> None:
        """Views and transposed pairs come back to the same bytes, and then memory is well spent."""
        overlaps = (min(stop, b) - max(start, a) for it, a, b in self._spared if it is owner)
        self._regretted += max([0, *overlaps])
        if self._regretted > REQUEST_BYTES // 2:
            self.spare(False)

    def remove(self, piece: Piece) -> None:
        if self.owners.pop(piece, None):
            self.size -= piece.stop - piece.start + _OVERHEAD_BYTES


_kept = _Kept()


@contextmanager
def passing_over(size: int) -> Iterator[None]:
    """For a command on so many bytes. Unless all fit, few are kept until some are wanted again."""
    _kept.spare(size > KEPT_BYTES)
    try:
        yield
    finally:
        _kept.spare(False)


class Pieces:
    """Those of one file. They never overlap."""

    def __init__(self) -> None:
        self._pieces: list[Piece] = []

    def cover(
        self, start: int, stop: int, fetch: Callable[[int, int], Future[Data]]
    ) -> list[Piece]:
        """The pieces that hold a range, in order. The caller is to `release` them."""
        found = []
        with _lock:
            while start < stop:
                at = bisect_right(self._pieces, start, key=_START)
                before = self._pieces[at - 1] if at else None
                if before and before.stop > start and before.is_lost:
                    self.forget(before)
                    continue
                if before and before.stop > start:
                    piece = before
                else:
                    following = self._pieces[at].start if at < len(self._pieces) else stop
                    end = min(stop, following, start + REQUEST_BYTES)
                    piece = Piece(start, end, fetch(start, end))
                    self._pieces.insert(at, piece)
                    _kept.note_fetch(self, start, end)
                piece.holders += 1
                _kept.remove(piece)
                found.append(piece)
                start = piece.stop
        return found

    def arrived(self) -> list[Piece]:
        with _lock:
            return [piece for piece in self._pieces if piece.data.done() and not piece.is_lost]

    def first_gap(self, start: int, stop: int) -> int | None:
        """The first byte of a range that no piece holds."""
        with _lock:
            while start < stop:
                at = bisect_right(self._pieces, start, key=_START)
                before = self._pieces[at - 1] if at else None
                if before is None or before.stop <= start:
                    return start
                start = before.stop
        return None

    def release(self, pieces: Iterable[Piece], *, unwanted: bool = False) -> None:
        """One that nobody holds is forgotten in its turn, or if `unwanted` is never begun."""
        with _lock:
            for piece in pieces:
                piece.holders -= 1
                if piece.holders or self._place(piece) is None:
                    continue
                if unwanted and piece.data.cancel():
                    self.forget(piece)
                else:
                    _kept.add(piece, self)

    def forget(self, piece: Piece) -> None:
        with _lock:
            _kept.remove(piece)
            if (at := self._place(piece)) is not None:
                del self._pieces[at]

    def clear(self) -> None:
        with _lock:
            for piece in self._pieces:
                piece.data.cancel()
                _kept.remove(piece)
            self._pieces = []

    def _place(self, piece: Piece) -> int | None:
        at = bisect_right(self._pieces, piece.start, key=_START) - 1
        return at if at >= 0 and self._pieces[at] is piece else None


def merged(ranges: Iterable[Range]) -> Iterator[Range]:
    """Ascending ranges, each worth one request, that hold all of these."""
    first = last = 0
    for start, stop in sorted(ranges):
        if start > last + REQUEST_GAP_BYTES or first == last:
            if first < last:
                yield first, last
            first = max(start, last)
        last = max(last, stop)
        while last - first >= REQUEST_BYTES:
            yield first, first + REQUEST_BYTES
            first += REQUEST_BYTES
    if first < last:
        yield first, last
