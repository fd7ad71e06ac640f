"""Local files as storage.

Files are read by position and never mapped: a training job may overwrite its checkpoint in place,
and a mapped file that shrinks kills the process.
"""

import io
import os
import stat
import time
import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from tensorloupe.storage.base import SourceFile
from tensorloupe.storage.stamps import will_show_writes
from tensorloupe.system.errors import Error, SourceChanged, cause_of

# A model can have more shards than a process may have open files. Each handle that is opened
# takes a place in this queue, and the file at its far end gives up the handles it is not using.
_MAX_HANDLES = 128
_handle_owners: deque["weakref.ref[FileStorage]"] = deque()
# Windows lets nobody replace or delete an open file, as a training does with its checkpoints.
_KEEPS_HANDLES = os.name != "nt"


def _identity(status: os.stat_result) -> str:
    numbers = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return ":".join(["file", *map(str, numbers)])


def _close_all(handles: list[io.FileIO]) -> None:
    with suppress(IndexError):
        while True:
            handles.pop().close()


def _drop_inherited_handles() -> None:
    """A forked child shares its parent's file positions: each would move the other's reads."""
    while _handle_owners:
        if owner := _handle_owners.pop()():
            _close_all(owner._idle)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_drop_inherited_handles)


def _read_at(handle: io.FileIO, offset: int, into: memoryview) -> int:
    # One system call where there is such a call: each of them gives up the interpreter's lock.
    if hasattr(os, "preadv"):
        count: int = os.preadv(handle.fileno(), (into,), offset)
        return count
    handle.seek(offset)
    return handle.readinto(into)


def unreadable(path: Path, error: OSError) -> Error:
    """The sentence for an operating system's refusal to read `path`."""
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        with suppress(OSError):
            return Error(f"{path} is a link to {path.readlink()}, which does not exist.")
        return Error(f"{path} does not exist.")
    return Error(f"{path} cannot be read: {cause_of(error)}.")


class FileStorage(SourceFile):
    """A local file as it was when opened."""

    is_file = hasattr(os, "pread")

    def __init__(self, path: Path) -> None:
        self.opened_ns = time.time_ns()
        try:
            status = path.stat()
        except OSError as error:
            raise unreadable(path, error) from None
        if not stat.S_ISREG(status.st_mode):
            raise Error(f"{path} is not a regular file.")
        super().__init__(str(path), status.st_size)
        self.path = path.absolute()
        self.identity = _identity(status) if status.st_ino else None
        self.changed_ns = max(status.st_mtime_ns, status.st_ctime_ns)
        self._modified_ns = status.st_mtime_ns
        self._inode: int | None = status.st_ino
        self._status_ns: int | None = status.st_ctime_ns
        self._keep_handles()

    def __getstate__(self) -> dict[str, object]:
        # Another machine's mount of the same storage may number its files differently.
        kept = {key: value for key, value in vars(self).items() if key not in ("_idle", "_closed")}
        return kept | {"_inode": None, "_status_ns": None}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._keep_handles()

    def _keep_handles(self) -> None:
        self._idle: list[io.FileIO] = []
        self._closed = False
        weakref.finalize(self, _close_all, self._idle)

    def fill(self, offsets: Sequence[int], length: int, into: memoryview) -> None:
        handle = self._take_handle()
        try:
            filled = 0
            for offset in offsets:
                end = filled + length
                shift = offset - filled
                while filled < end and (
                    count := _read_at(handle, shift + filled, into[filled:end])
                ):
                    filled += count
                if filled < end:
                    break
            self._check(os.fstat(handle.fileno()))
            if filled < length * len(offsets):
                raise Error(f"{self.name} is cut off: it ends before the data that it lists.")
        except OSError as error:
            raise unreadable(Path(self.name), error) from None
        finally:
            self._give_back(handle)

    @contextmanager
    def lent(self, offset: int) -> Iterator[tuple[int, int]]:
        handle = self._take_handle()
        try:
            yield handle.fileno(), offset
            self._check(os.fstat(handle.fileno()))
        except OSError as error:
            raise unreadable(Path(self.name), error) from None
        finally:
            self._give_back(handle)

    def check_unchanged(self) -> None:
        try:
            status = self.path.stat()
        except OSError:
            raise SourceChanged(f"{self.name} was deleted or moved after it was opened.") from None
        self._check(status)

    @cached_property
    def shows_writes(self) -> bool:
        """Whether a write from now on changes `identity`. May wait for another program's writes."""
        return will_show_writes(self.path)

    def is_untouched(self) -> bool:
        """Whether `identity` still holds."""
        try:
            return not self._closed and _identity(self.path.stat()) == self.identity
        except OSError:
            return False

    def close(self) -> None:
        self._closed = True
        _close_all(self._idle)

    def _check(self, status: os.stat_result) -> None:
        same = status.st_mtime_ns == self._modified_ns and status.st_size == self.size
        if not same or self._inode not in (status.st_ino, None):
            raise SourceChanged(f"{self.name} has changed since it was opened.")
        # `cp -p` restores all stamps but this one. Deleting a file moves it too, and does no harm.
        self._status_ns = self._status_ns or status.st_ctime_ns
        if status.st_ctime_ns != self._status_ns and status.st_nlink:
            raise SourceChanged(
                f"{self.name} has changed since it was opened, in its bytes or its attributes."
            )

    def _give_back(self, handle: io.FileIO) -> None:
        self._idle.append(handle)
        if self._closed or not _KEEPS_HANDLES:
            _close_all(self._idle)

    def _take_handle(self) -> io.FileIO:
        if self._closed:
            raise Error(f"{self.name} has been closed.")
        with suppress(IndexError):
            return self._idle.pop()
        self.check_unchanged()
        _handle_owners.append(weakref.ref(self))
        if len(_handle_owners) > _MAX_HANDLES and (oldest := _handle_owners.popleft()()):
            _close_all(oldest._idle)
        try:
            return io.FileIO(self.path)
        except OSError as error:
            raise unreadable(Path(self.name), error) from None
