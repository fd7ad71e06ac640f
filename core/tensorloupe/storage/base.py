"""Sources of bytes that are read by range."""

import io
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Hashable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import accumulate
from typing import TYPE_CHECKING, BinaryIO, ClassVar, TypeAlias

from tensorloupe.system.errors import Error

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

RemoteRange: TypeAlias = "tuple[SourceFile, int, int]"

REQUEST_GAP_BYTES = 32 * 1024
"""Ranges of a remote file that are no further apart go in one request."""


class Storage(ABC):
    """Bytes with a name for messages. Reading is safe from any thread."""

    is_file = False
    """Whether it is a local file, or one range of one, that the system can read by position."""

    def __init__(self, name: str, size: int) -> None:
        self.name = name
        self.size = size

    @abstractmethod
    def fill(self, offsets: Sequence[int], length: int, into: memoryview) -> None:
        """Read `length` bytes at each offset, end to end. The ranges lie within `size`."""

    def read(self, offset: int, length: int) -> bytes:
        """The bytes of one range, which is checked before anything is allocated."""
        if offset < 0 or length < 0 or offset + length > self.size:
            raise Error(
                f"{self.name} is cut off or damaged: it has {self.size:,} bytes, "
                f"but refers to {length:,} bytes at {offset:,}."
            )
        data = bytearray(length)
        self.fill((offset,), length, memoryview(data))
        return bytes(data)

    def lent(self, offset: int) -> AbstractContextManager[tuple[int, int]]:
        """If it `is_file`: a descriptor to read by position, and where `offset` lies in that.

        What was read counts only if leaving raises nothing.
        """
        raise NotImplementedError

    def remote_range(self, start: int, stop: int) -> "RemoteRange | None":
        """About where these bytes lie in a remote file, if they do and that is known."""
        return None

    def as_file(self) -> BinaryIO:
        """A buffered file with a position of its own, for libraries that want one."""
        return io.BufferedReader(_StorageFile(self))


class SourceFile(Storage):
    """One version of a file, local or remote. Reading raises `SourceChanged` rather than mix two.

    It pickles as a reference, through which another process reads the same version.
    """

    identity: str | None = None
    """Equal for two openings only if their bytes are. None if nothing can vouch for that."""
    remote = False
    any_remote: ClassVar[bool] = False
    """Whether this process has ever had a remote file."""
    host: Hashable = None
    """The machine, if folds can run where it lies."""
    any_far: ClassVar[bool] = False

    def expecting(self, ranges: Iterable[tuple[int, int]]) -> AbstractContextManager[None]:
        """Meanwhile, the calling thread will read these ranges."""
        return nullcontext()

    def expect_rereading(self) -> None:
        """What is read from now on will be read once more before it is closed."""

    @abstractmethod
    def check_unchanged(self) -> None:
        """Raise `SourceChanged` unless its name still leads to what was opened."""

    @abstractmethod
    def close(self) -> None: ...


class BytesStorage(Storage):
    """Bytes in memory."""

    def __init__(self, name: str, data: bytes | bytearray | memoryview) -> None:
        self._data = memoryview(data).cast("B")
        super().__init__(name, len(self._data))

    def __reduce__(self) -> tuple[type["BytesStorage"], tuple[str, bytes]]:
        return BytesStorage, (self.name, bytes(self._data))

    def fill(self, offsets: Sequence[int], length: int, into: memoryview) -> None:
        for run, offset in enumerate(offsets):
            into[run * length : (run + 1) * length] = self._data[offset : offset + length]


class PartStorage(Storage):
    """One range of another storage, such as a stored member of an archive."""

    def __init__(self, name: str, parent: Storage, offset: int, size: int) -> None:
        super().__init__(name, size)
        self._parent = parent
        self._offset = offset
        self.is_file = parent.is_file

    def lent(self, offset: int) -> AbstractContextManager[tuple[int, int]]:
        return self._parent.lent(self._offset + offset)

    def fill(self, offsets: Sequence[int], length: int, into: memoryview) -> None:
        self._parent.fill([self._offset + offset for offset in offsets], length, into)

    def remote_range(self, start: int, stop: int) -> "RemoteRange | None":
        return self._parent.remote_range(self._offset + start, self._offset + stop)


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


class _StorageFile(io.RawIOBase):
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._storage.size)[whence]
        if position < 0:
            raise OSError("seek before the start of the file")
        self._position = position
        return position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        into = memoryview(buffer).cast("B")
        length = max(0, min(len(into), self._storage.size - self._position))
        if length:
            self._storage.fill((self._position,), length, into[:length])
            self._position += length
        return length
