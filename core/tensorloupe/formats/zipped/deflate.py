"""Reading a deflated stream by range.

A stream can only be decompressed from its start, or from a saved copy of the decompressor. So the
latest blocks are kept, with a copy after each of them for readers that are roughly in order, and
sparser copies that make a jump cheap.
"""

import os
import zlib
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from copy import copy
from functools import cached_property, lru_cache
from itertools import count
from threading import Lock
from typing import Generic, TypeVar

from zlib_ng.zlib_ng import crc32

from tensorloupe.formats.zipped.checksums import mismatch
from tensorloupe.storage.base import RemoteRange, Storage
from tensorloupe.storage.checked import Checked, Receipt
from tensorloupe.system.errors import Error

_T = TypeVar("_T")

_BLOCK_BYTES = 1024 * 1024
_INPUT_BYTES = 32 * 1024
_HEADER_BYTES = 4096
_MARKS_PER_STREAM = 128
_FEWEST_BLOCKS_PER_MARK = 8
_ARCHIVES_PER_WORKER = 4

_keys = count()


class _Cursor:
    """A decompressor at some point of a stream. It takes about 70 KiB."""

    def __init__(self) -> None:
        self._inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        self._consumed = 0
        self.crc = 0

    def fork(self) -> "_Cursor":
        other = copy(self)
        other._inflater = self._inflater.copy()
        return other

    def take(self, source: Storage, length: int) -> bytes:
        parts = []
        while length:
            data = self._inflater.unconsumed_tail
            if not data:
                wanted = min(_INPUT_BYTES, length + 512, source.size - self._consumed)
                data = source.read(self._consumed, wanted)
                self._consumed += wanted
            try:
                part = self._inflater.decompress(data, length)
            except zlib.error:
                raise Error(f"{source.name} is damaged: it cannot be decompressed.") from None
            if not part and (not data or self._inflater.eof):
                raise Error(f"{source.name} is damaged: its compressed data ends early.")
            self.crc = crc32(part, self.crc)
            length -= len(part)
            parts.append(part)
        return b"".join(parts)


class _Latest(Generic[_T]):
    """The items that were used last."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._items: OrderedDict[Hashable, _T] = OrderedDict()
        self._lock = Lock()

    def get(self, key: Hashable) -> _T | None:
        with self._lock:
            if key in self._items:
                self._items.move_to_end(key)
            return self._items.get(key)

    def put(self, key: Hashable, item: _T) -> None:
        with self._lock:
            self._items[key] = item
            if len(self._items) > self._capacity:
                self._items.popitem(last=False)


class Recent:
    """What all the streams of one archive remember between reads: about 40 MiB at most."""

    def __init__(self) -> None:
        self.blocks = _Latest[bytes](16)
        self.cursors = _Latest[_Cursor](128)
        self.marks = _Latest[_Cursor](2 * _MARKS_PER_STREAM)

    @cached_property
    def _token(self) -> bytes:
        return os.urandom(16)

    def __reduce__(self) -> tuple[object, tuple[bytes]]:
        return _recent_for, (self._token,)


@lru_cache(_ARCHIVES_PER_WORKER)
def _recent_for(token: bytes) -> Recent:
    """A worker's tasks share one, or each of them would decompress its stream from the start."""
    return Recent()


class InflatedStorage(Checked):
    """The read of its last block fails if the CRC is wrong."""

    def __init__(
        self, source: Storage, size: int, crc: int, recent: Recent, *, is_verified: bool = False
    ) -> None:
        super().__init__(source.name, size)
        self.unread = 0 if is_verified else size
        self._source = source
        self._crc = crc
        self._recent = recent
        self._key = next(_keys)  # Not self, which would tie the storage and `recent` in a cycle.
        self._spacing = max(_FEWEST_BLOCKS_PER_MARK, size // (_BLOCK_BYTES * _MARKS_PER_STREAM))
        self._lock = Lock()

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_lock": None}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state, _lock=Lock())

    def remote_range(self, start: int, stop: int) -> "RemoteRange | None":
        is_whole = start <= _HEADER_BYTES and stop >= self.size
        return self._source.remote_range(0, self._source.size) if is_whole else None

    def take(self, receipts: Sequence[Receipt]) -> None:
        """A worker gives none: the one that reads the last block has read them all."""

    def finish(self, check: Callable[[], None]) -> None:
        if self.unread > _BLOCK_BYTES and self.remote_range(0, self.size):
            return
        while self.unread:
            check()
            self._block((self.size - self.unread) // _BLOCK_BYTES)

    def fill(self, offsets: Sequence[int], length: int, into: memoryview) -> None:
        if self.unread:
            self.note_read()
        if len(offsets) == 1 and offsets[0] + length <= _HEADER_BYTES < self.size:
            into[:length] = _Cursor().take(self._source, offsets[0] + length)[offsets[0] :]
            return
        held, block = -1, memoryview(b"")
        for run in sorted(range(len(offsets)), key=offsets.__getitem__):
            done = 0
            while done < length:
                number, skip = divmod(offsets[run] + done, _BLOCK_BYTES)
                if number != held:
                    held, block = number, memoryview(self._block(number))
                piece = block[skip : skip + length - done]
                if not piece:
                    raise Error(f"{self.name} is cut off: it ends before the data that it lists.")
                into[run * length + done : run * length + done + len(piece)] = piece
                done += len(piece)

    def _block(self, number: int) -> bytes:
        recent, key = self._recent, self._key
        if block := recent.blocks.get((key, number)):
            return block
        with self._lock:
            if block := recent.blocks.get((key, number)):  # The thread before may have passed it.
                return block
            start, cursor = self._cursor_before(number)
            for at in range(start, number + 1):
                left = max(self.size - at * _BLOCK_BYTES, 0)
                block = cursor.take(self._source, min(left, _BLOCK_BYTES))
                if left > _BLOCK_BYTES:
                    kept = recent.cursors if (at + 1) % self._spacing else recent.marks
                    kept.put((key, at + 1), cursor.fork())
                elif self._crc and cursor.crc != self._crc:
                    raise mismatch(self.name)
                self.unread = min(self.unread, left - len(block))
                recent.blocks.put((key, at), block)
            return block or b""

    def _cursor_before(self, number: int) -> tuple[int, _Cursor]:
        for at in range(number, 0, -1):
            kept = self._recent.cursors if at % self._spacing else self._recent.marks
            if cursor := kept.get((self._key, at)):
                return at, cursor.fork()
        return 0, _Cursor()
