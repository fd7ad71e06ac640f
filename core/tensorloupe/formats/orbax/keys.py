"""The key-value store of one saved tree: which keys it has, and which of them lost their bytes."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from tensorloupe.formats.common import limits
from tensorloupe.formats.common.diagnosis import cut_off
from tensorloupe.formats.discovery.local_folder import LocalFolder
from tensorloupe.formats.orbax.library import tensorstore_for, translated
from tensorloupe.storage.base import Storage
from tensorloupe.system.errors import Error
from tensorloupe.tensor.text import counted

MANIFEST = "manifest.ocdbt"
KEYS = 20_000_000
"""Chunks and descriptions of arrays in one tree."""
_CACHE_BYTES = 128 * 2**20


@dataclass(slots=True)
class Keys:
    store: Any
    context: Any
    marker: Storage
    """The file by which the tree is known."""
    sizes: dict[str, int] = field(default_factory=dict)
    """The stored bytes of each key."""
    lost: dict[str, str] = field(default_factory=dict)
    """For a key whose bytes are not all there, the sentence about its file."""


def new_context(source: str) -> Any:
    return tensorstore_for(source).Context({"cache_pool": {"total_bytes_limit": _CACHE_BYTES}})


def open_keys(folder: LocalFolder, marker: Storage, context: Any) -> Keys:
    """Files that tensorstore will read are opened too, so that the snapshot knows them all."""
    ts = tensorstore_for(folder.name)
    # As a field and not a URL, so that no character of the path has a meaning.
    files = {"driver": "file", "path": f"{folder.path.resolve().as_posix()}/"}
    with translated(folder.name):
        if not folder.has(MANIFEST):
            keys = Keys(ts.KvStore.open(files, context=context).result(), context, marker)
            _list_files(keys, folder, "", 0)
            return keys
        store = ts.KvStore.open({"driver": "ocdbt", "base": files}, context=context).result()
        keys = Keys(store, context, marker)
        _list_database(keys, folder)
        return keys


def _add(keys: Keys, source: str, key: str, size: int) -> None:
    keys.sizes[key] = size
    limits.check(source, len(keys.sizes), KEYS, "chunks")


def _list_files(keys: Keys, folder: LocalFolder, prefix: str, depth: int) -> None:
    limits.check(folder.name, depth, limits.NESTING, "levels of folders")
    for file in folder.files():
        if folder.has_file(file):
            _add(keys, folder.name, prefix + file, folder.open_part(file, keys.marker).size)
    for name in folder.folders():
        if not os.path.islink(folder.path / name):  # noqa: PTH114
            _list_files(keys, folder.below(name), f"{prefix}{name}/", depth + 1)


def _list_database(keys: Keys, folder: LocalFolder) -> None:
    """Go by the database's tree, which also tells where in which file each value should be."""
    versions = _dump(keys, folder.name, None)["versions"]
    root = versions[-1]["root"].get("location") if versions else None
    ends: dict[str, list[tuple[int, str]]] = {}
    for key, entry in _leaves(keys, folder, root) if root else ():
        if "indirect_value" in entry:
            *_, base, relative, offset, length = entry["indirect_value"].split(":")
            ends.setdefault(base + relative, []).append((int(offset) + int(length), key))
            _add(keys, folder.name, key, int(length))
        else:
            _add(keys, folder.name, key, len(entry["inline_value"]))
    for file, values in ends.items():
        needed = max(values)[0]
        try:
            storage = folder.open_part(file, keys.marker)
            size, fault = storage.size, cut_off(storage, needed, exactly=False)
        except Error as error:
            size, least = 0, counted(needed, "byte")
            fault = f"{folder.name} lacks at least {least}: {str(error).removesuffix('.')}"
        keys.lost |= {key: fault for end, key in values if end > size}


def _leaves(keys: Keys, folder: LocalFolder, root: str) -> Iterator[tuple[str, dict[str, Any]]]:
    source, waiting, seen = folder.name, [(root, b"")], set[str]()
    while waiting:
        location, prefix = waiting.pop()
        if location in seen:
            raise Error(f"{source} is damaged: its database reaches one node twice.")
        seen.add(location)
        if folder.has_file(file := "".join(location.split(":")[-4:-2])):
            folder.open_part(file, keys.marker)
        for entry in _dump(keys, source, location)["entries"]:
            if "location" in entry:
                waiting.append((entry["location"], prefix + entry["subtree_common_prefix"]))
            else:
                yield (prefix + entry["key"]).decode(errors="replace"), entry


def _dump(keys: Keys, source: str, location: str | None) -> Any:
    return tensorstore_for(source).ocdbt.dump(keys.store.base, location).result()
