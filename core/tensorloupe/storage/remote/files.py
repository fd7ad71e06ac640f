"""A remote file as storage.

A read fetches what it lacks, and more in three cases: what its thread has announced; a little, so
that a header's many small reads make few requests; and ever more while reads follow one another.
The last two stop at the end of the tensor.
"""

import hashlib
import threading
from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager
from copy import copy
from functools import partial

from tensorloupe.storage.base import REQUEST_GAP_BYTES, RemoteRange, SourceFile
from tensorloupe.storage.remote.links import HEAD_BYTES, Link, Missing, Reply, Transient, Version
from tensorloupe.storage.remote.pieces import REQUEST_BYTES, Data, Piece, Pieces, Range, merged
from tensorloupe.storage.remote.plans import Plan
from tensorloupe.storage.remote.requests import CONNECTIONS, call, result, submit
from tensorloupe.storage.remote.spill import Spill
from tensorloupe.system.errors import Error, SourceChanged

_AHEAD_BYTES = 32 * 1024 * 1024
_ALL_AHEAD_BYTES = CONNECTIONS * REQUEST_BYTES
_BATCH_RUNS = 1024
_MOST_RUNS = 256
_GROWTH_IN_TENSOR = 8

_plans: dict[tuple[int, int], Plan] = {}
"""By thread and file."""


class RemoteFile(SourceFile):
    remote = True

    def __init__(self, link: Link, version: Version, head: Data = b"") -> None:
        super().__init__(link.name, version.size)
        SourceFile.any_remote = True
        if version.is_sure:
            facts = repr((link.address, version.size, version.tag)).encode()
            self.identity = f"remote:{hashlib.sha256(facts).hexdigest()}"
        self.shows_replacement = version.is_sure or bool(version.tag)
        self._link, self._version = link, version
        self._pieces = Pieces()
        self._spill: Spill | None = None
        self._ends = [self.size]
        self._runs: dict[int, int] = {}
        """Where recent reads ended, each with the bytes that were read in a row up to there."""
        self._closed = False
        self.failure: Error | None = None
        """Why a read last failed, if the fault was not the file's."""
        there: Future[Data] = Future()
        there.set_result(head)
        self._pieces.release(self._pieces.cover(0, len(head), lambda *_: there))

    def __reduce__(self) -> tuple[type["RemoteFile"], tuple[Link, Version]]:
        return RemoteFile, (self._link, self._version)

    def mark_ends(self, ends: Iterable[int]) -> None:
        """Where its tensors end."""
        self._ends = sorted({*ends, self.size})

    def expect_rereading(self) -> None:
        self._spill = self._spill or Spill(self.size)
        for piece in self._pieces.arrived():  # Reading the header brought some values too.
            self._spill.put(piece.start, piece.data.result())

    def remote_range(self, start: int, stop: int) -> RemoteRange:
        return self, start, min(stop, self.size)

    def fill(self, offsets: Sequence[int], length: int, into: memoryview) -> None:
        if self._closed:
            raise Error(f"{self.name} has been closed.")
        if length > _AHEAD_BYTES:
            for run, offset in enumerate(offsets):
                for done in range(0, length, _AHEAD_BYTES):
                    at, size = run * length + done, min(length - done, _AHEAD_BYTES)
                    self.fill((offset + done,), size, into[at : at + size])
            return
        count = max(min(_AHEAD_BYTES // (length + REQUEST_GAP_BYTES), _BATCH_RUNS), 1)
        for first in range(0, len(offsets) if length else 0, count):
            try:
                self._fill_some(offsets[first : first + count], length, into[first * length :])
            except CancelledError:
                raise Error(f"{self.name} has been closed.") from None

    def _fill_some(self, offsets: Sequence[int], length: int, into: memoryview) -> None:
        ranges = [(offset, offset + length) for offset in offsets]
        plan = _plans.get((threading.get_ident(), id(self)))
        is_planned = plan is not None and plan.note(offsets[0])
        if plan:
            self._pieces.release(plan.advance(_window()))
        wanted = (
            [self._widened(*ranges[0])] if len(ranges) == 1 and not is_planned else merged(ranges)
        )
        pieces = [piece for each in wanted for piece in self._pieces.cover(*each, self._fetch)]
        starts = [piece.start for piece in pieces]
        with self._holding(pieces):
            filled = 0
            for start, stop in ranges:
                while start < stop:
                    piece = pieces[bisect_right(starts, start) - 1]
                    part = memoryview(result(piece.data))[start - piece.start : stop - piece.start]
                    into[filled : filled + len(part)] = part
                    start, filled = start + len(part), filled + len(part)

    def _widened(self, start: int, stop: int) -> Range:
        run = self._runs.pop(start, 0)
        if len(self._runs) > _MOST_RUNS:
            self._runs.clear()
        self._runs[stop] = run + stop - start
        if (lacking := self._pieces.first_gap(start, stop)) is None:
            return start, stop
        end = self._ends[bisect_left(self._ends, stop)]
        ahead = max(run * (_GROWTH_IN_TENSOR if len(self._ends) > 1 else 1), HEAD_BYTES)
        return start, max(stop, min(lacking + min(ahead, _window()), end))

    @contextmanager
    def expecting(self, ranges: Iterable[Range]) -> Iterator[None]:
        key = threading.get_ident(), id(self)
        if key in _plans or self._closed:
            yield
            return
        plan = _plans[key] = Plan(ranges, partial(self._pieces.cover, fetch=self._fetch))
        try:
            plan.advance(_window())
            yield
        finally:
            del _plans[key]
            self._pieces.release(plan.held, unwanted=True)

    @contextmanager
    def _holding(self, pieces: Iterable[Piece]) -> Iterator[None]:
        """If the reader stops short, the requests that have not begun never do."""
        try:
            yield
        except BaseException as error:
            if isinstance(error, SourceChanged):
                self.failure = copy(error)  # Of its kind, but without the reader's frames.
            self._pieces.release(pieces, unwanted=True)
            raise
        self._pieces.release(pieces)

    def _fetch(self, start: int, stop: int) -> Future[Data]:
        return submit(partial(self._get, start, stop))

    def _get(self, start: int, stop: int) -> Data:
        if self._closed:
            raise Error(f"{self.name} has been closed.")
        if self._spill and (kept := self._spill.get(start, stop)):
            return kept
        with self._noticing_deletion():
            data = self._checked(self._link.get(start, stop))
        if len(data) != stop - start:
            raise Transient(f"{self.name} cannot be read: its server keeps cutting answers short.")
        if self._spill:
            self._spill.put(start, data)
        return data

    def check_unchanged(self) -> None:
        if not self._link.is_pinned:
            with self._noticing_deletion():
                self._checked(call(partial(self._link.probe, 1)))

    @contextmanager
    def _noticing_deletion(self) -> Iterator[None]:
        try:
            yield
        except Missing:
            raise SourceChanged(f"{self.name} was deleted or moved after it was opened.") from None

    def _checked(self, reply: Reply) -> Data:
        now, then = reply.version, self._version
        if now.size != then.size or (now.tag and then.tag and now.tag != then.tag):
            raise SourceChanged(f"{self.name} was replaced on its server after it was opened.")
        return reply.data

    def close(self) -> None:
        self._closed = True
        self._pieces.clear()
        if self._spill:
            self._spill.close()


class Opener(ABC):
    """A site whose files are of a kind of their own."""

    @abstractmethod
    def opened(self, path: str) -> RemoteFile: ...


def _window() -> int:
    """How far one reader may be fetched ahead."""
    return min(_ALL_AHEAD_BYTES // max(len(_plans), 1), _AHEAD_BYTES)
