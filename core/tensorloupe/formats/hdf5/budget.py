"""The time and memory that the child allows itself. Past them, the system ends it.

Time is the processor's, so neither a slow network nor a busy machine makes a file look damaged.
"""

import faulthandler
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

_SECONDS = 4.0
"""For one step, which takes a millisecond in a sound file."""
_BYTES = 512 * 2**20
_BYTES_PER_SECOND = 10 * 2**20
_COPIES = 4
_COUNTED_FILE_BYTES = 256 * 2**20
_BYTES_PER_STEP = 16 * 1024
_WALL_CLOCK_FACTOR = 30


class Budget:
    """For one request."""

    def __init__(self, file_bytes: int, work_bytes: int) -> None:
        justified = min(file_bytes, _COUNTED_FILE_BYTES) + work_bytes
        self._seconds = _SECONDS + justified / _BYTES_PER_SECOND
        self._file_bytes = self._unread = file_bytes
        self._most = (held := memory_held()) and held + _BYTES + _COPIES * justified

    def step(self) -> None:
        """Another object, which takes time and some memory that stays."""
        self._unread = self._file_bytes
        self._most = self._most and self._most + _BYTES_PER_STEP
        _limit_time(self._seconds)
        _limit_memory(self._most)

    def read(self, length: int) -> None:
        """Reading is progress, until it must be going round in a circle."""
        self._unread -= length
        if self._unread > 0:
            _limit_time(self._seconds)
            self._most = self._most and self._most + _COPIES * length
            _limit_memory(self._most)

    def lift(self) -> None:
        _limit_time(0)
        _limit_memory(0)


def memory_held() -> int:
    """Its address space on Linux, and otherwise 0."""
    if sys.platform == "linux":
        with suppress(OSError):
            return int(Path("/proc/self/statm").read_text().split()[0]) * os.sysconf("SC_PAGESIZE")
    return 0


def is_bloated(held_at_first: int) -> bool:
    return memory_held() > held_at_first + _BYTES // 2


def _limit_time(seconds: float) -> None:
    if sys.platform != "win32":
        signal.setitimer(signal.ITIMER_PROF, seconds)
    elif seconds:
        faulthandler.dump_traceback_later(_WALL_CLOCK_FACTOR * seconds, exit=True)
    else:
        faulthandler.cancel_dump_traceback_later()


def _limit_memory(most: int) -> None:
    if sys.platform == "linux":
        import resource

        _, hard = resource.getrlimit(resource.RLIMIT_AS)
        with suppress(ValueError, OverflowError):  # It is above the hard limit, or above any.
            resource.setrlimit(resource.RLIMIT_AS, (most or hard, hard))
