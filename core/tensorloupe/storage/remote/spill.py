"""The fetched ranges of a remote file that is to be read twice, on the local disk."""

import shutil
import tempfile
import threading
from bisect import bisect_left, bisect_right
from contextlib import suppress
from weakref import WeakKeyDictionary

from platformdirs import user_cache_path

from tensorloupe.storage.remote.pieces import Data

_SPARE = 4
"""Times the size of all open spills must be free, so that the disk is never filled."""
_sizes: "WeakKeyDictionary[Spill, int]" = WeakKeyDictionary()
"""A step's shards all open theirs before any of them holds a byte."""
_sizes_lock = threading.Lock()


class Spill:
    """A file without a name, which nothing outlives. What it fails to keep is fetched again."""

    def __init__(self, size: int) -> None:
        self._ranges: list[tuple[int, int]] = []
        """In order. No two touch."""
        self._lock = threading.Lock()
        self._file = None
        # In the cache folder, since the temporary one is often memory.
        with _sizes_lock, suppress(OSError, RuntimeError):
            folder = user_cache_path("tensorloupe", False, ensure_exists=True)
            if shutil.disk_usage(folder).free > _SPARE * (size + sum(_sizes.values())):
                self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
                _sizes[self] = size

    def get(self, start: int, stop: int) -> bytes | None:
        with self._lock, suppress(OSError):
            at = bisect_right(self._ranges, start, key=lambda kept: kept[0])
            if self._file and at and stop <= self._ranges[at - 1][1]:
                self._file.seek(start)
                return self._file.read(stop - start)
        return None

    def put(self, start: int, data: Data) -> None:
        with self._lock, suppress(OSError):
            if self._file:
                self._file.seek(start)
                self._file.write(data)
                self._file.flush()
                self._note(start, start + len(data))

    def close(self) -> None:
        with _sizes_lock:
            _sizes.pop(self, None)
        with self._lock, suppress(OSError):
            file, self._file = self._file, None
            if file:
                file.close()

    def _note(self, start: int, stop: int) -> None:
        first = bisect_left(self._ranges, start, key=lambda kept: kept[1])
        last = bisect_right(self._ranges, stop, key=lambda kept: kept[0])
        starts, stops = zip((start, stop), *self._ranges[first:last], strict=True)
        self._ranges[first:last] = [(min(starts), max(stops))]
