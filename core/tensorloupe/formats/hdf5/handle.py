"""An open HDF5 file, and h5py's errors as sentences."""

import re
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any

import h5py

from tensorloupe.formats.diagnosis import cut_off
from tensorloupe.tensor.errors import Error
from tensorloupe.tensor.storage import Storage
from tensorloupe.tensor.text import printable

H5PY_ERRORS = (OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError)

# HDF5 keeps a cache of chunks for each open dataset, so few stay open.
_OPEN_DATASETS = 4
_CHUNK_CACHE_BYTES = 8 * 1024 * 1024


class Handle:
    """The file stays open for as long as an array needs it.

    h5py reads through `storage`, so it takes no lock that would block a writer, and a file that
    changes is noticed.
    """

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        with self.reporting():
            self.file = h5py.File(storage.as_file(), "r", rdcc_nbytes=_CHUNK_CACHE_BYTES)
        self.dataset = lru_cache(_OPEN_DATASETS)(self.file.__getitem__)
        # This runs at exit too. Left to itself, HDF5 would close the file after Python has gone,
        # call into it, and crash.
        self.close = weakref.finalize(self, _close, self.file)

    @contextmanager
    def reporting(self, name: str = "") -> Iterator[None]:
        """Turn h5py's complaints about the file, or about the object `name`, into an `Error`."""
        try:
            yield
        except H5PY_ERRORS as error:
            raise Error(self._sentence(name, error)) from None

    def _sentence(self, name: str, error: Exception) -> str:
        source, text = self.storage.name, str(error.args[-1] if error.args else error)
        if truncated := re.search(r"truncated file.*stored_eof = ([0-9]+)", text):
            return f"{cut_off(self.storage, max(int(truncated[1]), self.storage.size + 1))}."
        if "already open for write" in text:
            return f"{source} is being written, or its writer died; `h5clear -s` mends the latter."
        what = repr(name) if name else "it"
        return f"{source} is cut off or damaged: HDF5 cannot read {what} ({printable(text)})."


def _close(file: Any) -> None:
    with suppress(Error, *H5PY_ERRORS):
        file.close()
