"""The list of readers. A file's content chooses among them, and only the chosen one is imported."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from importlib import import_module

from tensorloupe.formats.contents import Contents
from tensorloupe.formats.diagnosis import why_unknown
from tensorloupe.formats.folder import Folder
from tensorloupe.tensor.errors import Error
from tensorloupe.tensor.storage import Storage

_HEAD_BYTES = 4096
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"


@dataclass(frozen=True, slots=True)
class Reader:
    module: str
    """Has `read(storage: Storage, folder: Folder) -> Contents`."""
    matches: Callable[[bytes, Storage], bool]
    """Given the first bytes of a file, and the file."""


@dataclass(frozen=True, slots=True)
class ZipReader:
    module: str
    """Has `read(archive: Archive) -> Contents`."""
    matches: Callable[[Collection[str]], bool]
    """Given the names of the members."""


def _starts(pattern: bytes) -> Callable[[bytes, Storage], bool]:
    return lambda head, _: re.match(pattern, head, re.DOTALL) is not None


def _is_index(head: bytes, storage: Storage) -> bool:
    if not re.match(rb"(\xef\xbb\xbf)?\s*\{", head):
        return False
    return b'"weight_map"' in storage.read(0, min(storage.size, 256 * _HEAD_BYTES))


def hdf5_start(storage: Storage) -> int | None:
    """Where HDF5's signature is: at 0, or after a user block of 512, 1024, ... bytes."""
    at = 0
    while at + len(_HDF5_SIGNATURE) <= storage.size:
        if storage.read(at, len(_HDF5_SIGNATURE)) == _HDF5_SIGNATURE:
            return at
        at = 2 * at or 512
    return None


READERS = (
    Reader("safetensors", _starts(rb"(?!\0{4}).{4}\0{4}\s*\{")),
    Reader("zipped.reading", _starts(rb"PK(\x03\x04|\x05\x06)")),
    Reader("npy", _starts(rb"\x93NUMPY")),
    Reader("hdf5.reading", lambda _, storage: hdf5_start(storage) is not None),
    Reader("shards", _is_index),
)

ZIP_READERS = (
    ZipReader("pytorch.reading", lambda names: any(f"/{n}".endswith("/data.pkl") for n in names)),
    ZipReader("npz", lambda names: not names or any(name.endswith(".npy") for name in names)),
)


def reader_for(storage: Storage) -> Reader | None:
    head = storage.read(0, min(storage.size, _HEAD_BYTES))
    return next((reader for reader in READERS if reader.matches(head, storage)), None)


def read_file(storage: Storage, folder: Folder) -> Contents:
    reader = reader_for(storage)
    if reader is None:
        raise Error(why_unknown(storage))
    return run(reader, storage, folder)


def run(reader: Reader | ZipReader, *arguments: object) -> Contents:
    contents: Contents = import_module(f"tensorloupe.formats.{reader.module}").read(*arguments)
    return contents
