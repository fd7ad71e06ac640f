"""Which job writes a recording: the one that has locked a hidden file beside it.

The system frees the lock of a job that is killed. It is not on the recording itself, since some
file systems would set it against SQLite's own.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO
from weakref import WeakSet

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl


class InUse(Exception):
    """Another job owns the recording."""


class Ownership:
    def __init__(self, recording: Path) -> None:
        """Raises `InUse` or `OSError`."""
        real = recording.resolve()
        self._path = real.with_name(f".{real.name}.lock")
        while True:
            self._file = open(self._path, "ab", buffering=0)  # noqa: PTH123, SIM115
            try:
                _lock(self._file)
                # An owner that ended just now has removed the file that was opened.
                with suppress(FileNotFoundError):
                    if os.path.samestat(os.fstat(self._file.fileno()), self._path.stat()):
                        break
            except BaseException:
                self._file.close()
                raise
            self._file.close()
        _OWNED.add(self)

    def release(self) -> None:
        if sys.platform == "win32":  # There an open file cannot be removed.
            self._file.close()
        with suppress(OSError):
            self._path.unlink()
        self._file.close()


def _lock(file: BinaryIO) -> None:
    try:
        if sys.platform == "win32":
            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        raise InUse from None


_OWNED: WeakSet[Ownership] = WeakSet()


def _leave_to_parent() -> None:
    """A loader's workers may outlive a killed job, and must not keep its next start out."""
    for ownership in _OWNED:
        ownership._file.close()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_leave_to_parent)
