"""An open HDF5 file, and h5py's errors as sentences."""

import re
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any

import h5py

from tensorloupe.formats.common.diagnosis import cut_off
from tensorloupe.storage.base import Storage
from tensorloupe.system.errors import Error
from tensorloupe.tensor.text import printable

H5PY_ERRORS = (OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError)

# HDF5 keeps a cache of chunks for each open dataset, so few stay open.
_OPEN_DATASETS = 4
_CHUNK_CACHE_BYTES = 8 * 1024 * 1024


class Handle:
    """h5py reads through `storage`, so it takes no lock that would block a writer."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self.full_size = storage.size
        """More than it has, if the file is cut off."""
        with self.reporting():
            self.file = self._open()
        self.dataset = lru_cache(_OPEN_DATASETS)(self.file.__getitem__)
        self.close = weakref.finalize(self, _close, self.file)

    @property
    def is_cut(self) -> bool:
        return self.full_size > self.storage.size

    def _open(self) -> Any:
        try:
            return h5py.File(self.storage.as_file(), "r", rdcc_nbytes=_CHUNK_CACHE_BYTES)
        except OSError as error:
            if not (truncated := re.search(r"truncated file.*stored_eof = ([0-9]+)", str(error))):
                raise
        self.full_size = max(int(truncated[1]), self.storage.size + 1)
        # Without a buffer, which would read ahead into what is missing.
        file = _Uncut(self.storage, self.full_size).as_file().detach()  # type: ignore[attr-defined]
        return h5py.File(file, "r", rdcc_nbytes=_CHUNK_CACHE_BYTES)

    @contextmanager
    def reporting(self, name: str = "") -> Iterator[None]:
        """Turn h5py's complaints about the file, or about the object `name`, into an `Error`."""
        try:
            yield
        except H5PY_ERRORS as error:
            raise Error(self.sentence(name, error)) from None

    def sentence(self, name: str, error: Exception) -> str:
        source, text = self.storage.name, str(error.args[-1] if error.args else error)
        if self.is_cut:
            return f"{cut_off(self.storage, self.full_size)}."
        if "already open for write" in text:
            return f"{source} is being written, or its writer died; `h5clear -s` mends the latter."
        what = repr(name) if name else "it"
        return f"{source} is cut off or damaged: HDF5 cannot read {what} ({printable(text)})."


class _Uncut(Storage):
    """A cut-off file that claims its full size, for HDF5 opens no other."""

    def __init__(self, storage: Storage, size: int) -> None:
        super().__init__(storage.name, size)
        self._storage = storage

    def fill(self, offsets: Sequence[int], length: int, into: memoryview) -> None:
        if max(offsets) + length > self._storage.size:
            raise OSError("past the end")
        self._storage.fill(offsets, length, into)


def _close(file: Any) -> None:
    with suppress(Error, *H5PY_ERRORS):
        file.close()
