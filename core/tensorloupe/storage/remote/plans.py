"""Fetching what a reader has announced a bounded way ahead of it, in the order of its reads."""

from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Callable, Iterable
from heapq import heappop, heappush
from typing import NamedTuple

from tensorloupe.storage.remote.pieces import Piece, Range, merged


class _Begun(NamedTuple):
    last_turn: int
    span: int
    pieces: list[Piece]


class Plan:
    """For one thread. Reads are numbered by their turn, and merged into spans of one request."""

    def __init__(self, reads: Iterable[Range], cover: Callable[[int, int], list[Piece]]) -> None:
        distinct = list(dict.fromkeys(reads))
        self._cover = cover
        self._spans = list(merged(distinct))
        self._starts = [start for start, _ in self._spans]
        self._first: dict[int, int] = {}
        self._last: dict[int, int] = {}
        for turn, (start, stop) in enumerate(distinct):
            lowest = bisect_right(self._starts, start) - 1
            for span in range(lowest, bisect_left(self._starts, stop)) if start < stop else ():
                self._first.setdefault(span, turn)
                self._last[span] = turn
        self._waiting = deque(self._first)
        self._begun: list[_Begun] = []
        self._bytes = self._turn = 0

    @property
    def held(self) -> list[Piece]:
        return [piece for begun in self._begun for piece in begun.pieces]

    def note(self, position: int) -> bool:
        """The reader is here. Gives whether that was announced."""
        span = bisect_right(self._starts, position) - 1
        if span not in self._first or position >= self._spans[span][1]:
            return False
        self._turn = max(self._turn, self._first[span])
        return True

    def advance(self, window: int) -> list[Piece]:
        """Begin on up to `window` bytes. Gives the pieces that the reader has passed."""
        passed = []
        while self._begun and self._begun[0].last_turn < self._turn:
            begun = heappop(self._begun)
            passed += begun.pieces
            self._bytes -= self._size(begun.span)
        while self._waiting and self._bytes < window:
            span = self._waiting.popleft()
            if self._last[span] >= self._turn:
                pieces = self._cover(*self._spans[span])
                heappush(self._begun, _Begun(self._last[span], span, pieces))
                self._bytes += self._size(span)
        return passed

    def _size(self, span: int) -> int:
        start, stop = self._spans[span]
        return stop - start
