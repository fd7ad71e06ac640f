"""The arrays and plain values of a msgpack file, under their keys joined with dots."""

import re
import sys
from collections.abc import Iterable
from math import prod

import numpy as np

from tensorloupe.formats.common import limits
from tensorloupe.formats.common.contents import Contents, joined
from tensorloupe.formats.common.diagnosis import cut_off
from tensorloupe.formats.common.documents import shortened
from tensorloupe.formats.common.folder import Folder
from tensorloupe.formats.flax.stream import Map, Node, PackedArray, Span, Unpacked, unpack
from tensorloupe.formats.readers import FolderReader, read_whole_folder
from tensorloupe.storage.base import JoinedStorage, PartStorage, Storage
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.lazy import LazyArray, Unreadable
from tensorloupe.tensor.arrays.strided import stored
from tensorloupe.tensor.dtypes import UNKNOWN, DType, as_dtype
from tensorloupe.tensor.encodings import plain
from tensorloupe.tensor.snapshot import Plain
from tensorloupe.tensor.text import counted

PLACEHOLDER = "PLACEHOLDER://"
"""How early versions of Orbax mark a leaf that lies in a folder beside the msgpack file."""
_CHUNKED = "__msgpack_chunked_array__"


def read(storage: Storage, folder: Folder) -> Contents:
    contents = read_tree(storage)
    has_leaves_beside = any(str(v).startswith(PLACEHOLDER) for v in contents.metadata.values())
    if has_leaves_beside and storage.name.endswith("checkpoint") and folder.has("checkpoint"):
        return read_whole_folder(FolderReader("orbax.reader", ()), folder)
    return contents


def read_tree(storage: Storage) -> Contents:
    contents = Contents(storage.name, "flax")
    unpacked = unpack(storage)
    _list(contents, storage, "", unpacked.root)
    if trouble := _trouble(storage, unpacked):
        if not contents.entries:
            raise Error(f"{trouble}, and no tensor comes before; it may not be a Flax checkpoint.")
        whole = sum(not isinstance(entry.array, Unreadable) for entry in contents.entries.values())
        contents.damage.append(
            f"{trouble}, which leaves {counted(whole, 'whole tensor')}; "
            "any that came later cannot be listed."
        )
    return contents


def _trouble(storage: Storage, unpacked: Unpacked) -> str:
    if unpacked.end > storage.size:
        return cut_off(storage, unpacked.end, exactly=False)
    if unpacked.fault:
        return f"{storage.name} is damaged: before byte {unpacked.end:,} it has {unpacked.fault}"
    if extra := storage.size - unpacked.end:
        return f"{storage.name} is damaged: it has {counted(extra, 'byte')} after its last value"
    return ""


def _list(contents: Contents, storage: Storage, name: str, node: Node) -> None:
    children: Iterable[tuple[object, Node]] = ()
    if isinstance(node, PackedArray):
        _add(contents, storage, name, node.shape, [node])
    elif isinstance(node, Map) and node.pairs[:1] == [(_CHUNKED, True)]:
        fields = dict(node.pairs)
        chunks = [c for c in _values(fields.get("chunks")) if isinstance(c, PackedArray)]
        if chunks:
            _add(contents, storage, name, _values(fields.get("shape")), chunks)
    elif isinstance(node, Map):
        children = node.pairs
    elif not isinstance(node, list):
        contents.describe(name, _plain(node))
    elif any(isinstance(item, Map | list | PackedArray) for item in node):
        children = enumerate(node)
    else:
        contents.describe(name, shortened([_plain(item) for item in node]))
    for key, child in children:
        _list(contents, storage, joined(name, str(key)), child)


def _values(node: Node) -> list[Node]:
    """The items of a tuple, which Flax saves as a map from "0", "1" and so on."""
    if not isinstance(node, Map):
        return []
    return [value for _, value in sorted(node.pairs, key=lambda pair: (len(pair[0]), pair[0]))]


def _plain(node: Node) -> Plain:
    if isinstance(node, Span):
        return f"<{counted(node.size, 'byte')}>"
    return node if isinstance(node, int | float | str | None) else str(node)


def _add(
    contents: Contents, storage: Storage, name: str, lengths: Node, chunks: list[PackedArray]
) -> None:
    name = name or "array"
    shape = limits.checked_shape(storage.name, name, lengths)
    type_name, first, last = chunks[0].type_name, chunks[0].data, chunks[-1].data
    dtype = _dtype(type_name)
    size = sum(chunk.data.size for chunk in chunks)
    array: LazyArray
    if dtype is None:
        reason = f"{storage.name} stores this tensor as {type_name!r}, which is not a known dtype."
        array = Unreadable(UNKNOWN, shape, reason)
    elif last.offset + last.size > storage.size:
        array = Unreadable(dtype, shape, f"{storage.name} is cut off before the end of {name!r}.")
    elif size != prod(shape) * dtype.itemsize or any(c.type_name != type_name for c in chunks):
        reason = (
            f"{storage.name} is damaged: {name!r} has {counted(size, 'byte')}, "
            f"but its dtype and shape need {prod(shape) * dtype.itemsize:,}."
        )
        array = Unreadable(dtype, shape, reason)
        contents.damage.append(reason)
    else:
        encoding = plain(dtype, swapped=sys.byteorder == "big" and dtype.kind not in "SU")
        if len(chunks) == 1:
            array = stored(storage, first.offset, encoding, shape)
        else:
            parts = [PartStorage(storage.name, storage, c.data.offset, c.data.size) for c in chunks]
            array = stored(JoinedStorage(storage.name, parts), 0, encoding, shape)
    contents.add(name, array)


def _dtype(name: str) -> DType | None:
    """From `dtype.name`, which gives the length of a string in bits."""
    if text := re.fullmatch(r"(str|bytes)([0-9]{1,8})", name):
        code, bits = ("U", 32) if text[1] == "str" else ("S", 8)
        return np.dtype(f"{code}{max(int(text[2]) // bits, 1)}")
    if not re.fullmatch(r"bool|(u?int|b?float|b?complex|datetime|timedelta)[0-9][\w\[\]]*", name):
        return None
    try:
        return as_dtype(name)
    except Error:
        return None
