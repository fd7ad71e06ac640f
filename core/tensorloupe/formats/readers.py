"""The list of readers. A file's content chooses among them, and only the chosen one is imported."""

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module

from tensorloupe.formats.common.contents import Contents
from tensorloupe.formats.common.diagnosis import text_of, why_unknown
from tensorloupe.formats.common.folder import Folder
from tensorloupe.storage.base import Storage
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.ahead import expecting_bytes

_HEAD_BYTES = 4096
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_SIZE = rb"[\x80-\xff]{0,5}[\0-\x7f]"
"""Of a field of protobuf."""
# Protocols 0 and 1 have no signature: torch's magic number, or the start of a container or class.
_PICKLE = (
    rb"\x80[\x02-\x05]|L119547037146038801333356L"
    rb"|\(*(\([dl]p\d+\n|[]}]q[\0\1]|c[\w.]+\n[\w.]+\n[pq(])"
)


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


@dataclass(frozen=True, slots=True)
class FolderReader:
    """For a format whose checkpoint is a whole folder."""

    module: str
    """Has `read_folder(folder: Folder) -> Contents`."""
    markers: tuple[str, ...]
    """Files of which such a folder has at least one."""


def _starts(pattern: bytes) -> Callable[[bytes, Storage], bool]:
    return lambda head, _: re.match(pattern, head, re.DOTALL) is not None


def _text_starts(pattern: str) -> Callable[[bytes, Storage], bool]:
    return lambda head, _: re.match(pattern, text_of(head), re.DOTALL) is not None


def _has_weight_map(head: bytes, storage: Storage) -> bool:
    """One that starts with a comment is taken too, to be refused for that."""
    if not re.match(r"\s*[{/#]", text_of(head)):
        return False
    return '"weight_map"' in text_of(storage.read(0, min(storage.size, 256 * _HEAD_BYTES)))


def _hdf5_start(storage: Storage) -> int | None:
    """Where HDF5's signature is: at 0, or after a user block of 512, 1024, ... bytes."""
    length = len(_HDF5_SIGNATURE)
    if storage.size >= length and storage.read(0, length) == _HDF5_SIGNATURE:
        return 0
    places = [2**power for power in range(9, 64) if 2**power + length <= storage.size]
    with expecting_bytes(storage, places, length):
        return next((at for at in places if storage.read(at, length) == _HDF5_SIGNATURE), None)


def _has(names: Collection[str], *files: str) -> bool:
    endings = tuple(f"/{file}" for file in files)
    return any(f"/{name}".endswith(endings) for name in names)


def is_metatensor(names: Collection[str]) -> bool:
    parts = ("values.npy", "samples.npy", "properties.npy")
    is_block = all(part in names for part in parts)
    return is_block or ("keys.npy" in names and any(name.startswith("blocks/") for name in names))


READERS = (
    Reader("safetensors", _starts(rb"(?!\0{4}).{4}\0{4}\s*\{")),
    Reader("zipped.reader", _starts(rb"PK(\x03\x04|\x05\x06)")),
    Reader("npy", _starts(rb"\x93NUMPY")),
    Reader("gguf.reader", _starts(rb"GGUF")),
    Reader("tflite.reader", _starts(rb".{4}TFL3")),
    Reader("executorch.reader", _starts(rb".{4}(ET\d\d|FT01)")),
    Reader("dcp.reader", _starts(rb"\x80.{0,16}torch\.distributed\.(_shard\.)?checkpoint")),
    Reader("pickles", _starts(_PICKLE)),
    Reader("nnef.reader", _starts(rb"\x4e\xef")),
    Reader("nnef.reader", _text_starts(r"(\s|#[^\n]*+\n)*+version\s+\d")),
    Reader("pytorch.first_format", _starts(rb"(.{1024})?sys_info\0.{248}ustar")),
    Reader("tarred.reader", _starts(rb"\x1f\x8b|.{257}ustar")),
    Reader("hdf5.reader", lambda _, storage: _hdf5_start(storage) is not None),
    Reader("hdf5.shards", _text_starts(r'\s*\{.{0,200}"weight_map".*?\.weights\.h5"')),
    Reader("dumps.debug_tree", _text_starts(r'\s*\{\s*"module_path"\s*:')),
    Reader("dumps.polygraphy", _text_starts(r'\s*\{\s*"lst"\s*:\s*\[')),
    Reader("dumps.polygraphy", _text_starts(r'\s*\{\s*"outputs".{0,999}?"(array|tensor)":\s*"')),
    Reader("openvino.reader", _text_starts(r"\s*(<\?xml[^>]*>\s*)?<net[\s>]")),
    Reader("coreml.package", _text_starts(r'\s*\{.{0,200}"itemInfoEntries"')),
    Reader("shards", _has_weight_map),
    # These have no signature, only a usual first field, and so come last.
    Reader("tensorflow.bundle", _starts(rb"\0\0[\x02-\x20]\x08[^\0].{1,4}\x02\x08\x01")),
    Reader("tensorflow.saved_model", _starts(rb"\x08\x01\x12%b\n%b[\x12\x22]" % (_SIZE, _SIZE))),
    Reader("coreml.reader", _starts(rb"\x08[\x01-\x1f]\x12%b(\n|\xa2\x01)%b\n" % (_SIZE, _SIZE))),
    Reader("onnx.reader", _starts(rb"\x08[\x01-\x7f][\x12\x1a\x22\x28\x32\x3a\x42\x72]")),
    Reader("flax.reader", _starts(rb"([\x81-\x8f]|\xde..|\xdf....)[\0\1\xa0-\xbf\xd9]")),
    Reader("flax.reader", _starts(rb"(\xc7.|\xc8..|\xc9....|\xd8)[\x01\x03]\x93")),
)

ZIP_READERS = (
    ZipReader(
        "pytorch.exported", lambda names: _has(names, "archive_format", "serialized_state_dict.pt")
    ),
    ZipReader("pytorch.reader", lambda names: _has(names, "data.pkl")),
    ZipReader("keras", lambda names: _has(names, "metadata.json", "model.weights.h5")),
    ZipReader("metatensor.reader", is_metatensor),
    ZipReader("npz", lambda names: not names or any(name.endswith(".npy") for name in names)),
)

FOLDER_READERS = (
    FolderReader("dcp.reader", (".metadata", "__0_0.distcp")),
    FolderReader("orbax.reader", ("_CHECKPOINT_METADATA", "_METADATA", "manifest.ocdbt")),
    FolderReader("orbax.reader", ("default/_METADATA", "default/checkpoint")),  # Before 0.5.
    FolderReader("nnef.reader", ("graph.nnef",)),
    FolderReader("tensorflow.saved_model", ("variables/variables.index",)),
    FolderReader("coreml.package", ("Data/com.apple.CoreML/model.mlmodel",)),
)


def folder_reader_for(folder: Folder) -> FolderReader | None:
    return next((r for r in FOLDER_READERS if any(map(folder.has, r.markers))), None)


def read_whole_folder(reader: FolderReader, folder: Folder) -> Contents:
    contents: Contents = import_module(f"tensorloupe.formats.{reader.module}").read_folder(folder)
    return contents


def reader_for(storage: Storage) -> Reader | None:
    head = storage.read(0, min(storage.size, _HEAD_BYTES))
    return next((reader for reader in READERS if reader.matches(head, storage)), None)


def read_file(storage: Storage, folder: Folder) -> Contents:
    reader = reader_for(storage)
    if reader is None:
        raise Error(why_unknown(storage))
    contents = run(reader, storage, folder)
    if not contents.entries:  # Such as a pickle of passwords.
        folder.check_without_tensors(storage)
    return contents


def run(reader: Reader | ZipReader, *arguments: object) -> Contents:
    contents: Contents = import_module(f"tensorloupe.formats.{reader.module}").read(*arguments)
    return contents


def is_known(folder: Folder, file: str) -> bool:
    with suppress(Error), folder.peek(file) as storage:
        return reader_for(storage) is not None
    return False


def is_index(storage: Storage) -> bool:
    reader = reader_for(storage)
    return reader is not None and reader.module.endswith("shards")


def is_plain_index(storage: Storage) -> bool:
    """Not one of Keras, which names groups and no tensors."""
    reader = reader_for(storage)
    return reader is not None and reader.module == "shards"
