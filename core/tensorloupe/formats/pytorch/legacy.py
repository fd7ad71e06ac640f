"""PyTorch's stream from before 1.6: five pickles, and then each storage after its length.

It is also how `pickle` stores a storage. It is little-endian, whatever machine wrote it.
"""

from dataclasses import dataclass
from typing import Any

from tensorloupe.formats.common.diagnosis import cut_off
from tensorloupe.formats.pickled.machine import load
from tensorloupe.formats.pickled.records import Mentions
from tensorloupe.formats.pytorch.storages import Reference, as_reference, is_reference
from tensorloupe.storage.base import PartStorage, Storage
from tensorloupe.system.errors import Error

_MAGIC = 0x1950A86A20F9469CFC6C
_LENGTH_BYTES = 8


@dataclass(frozen=True, slots=True)
class Stream:
    root: Any
    storage: Storage
    places: dict[str, tuple[int, int, int]]
    """For each key: where its length is written, that length, and its size in bytes."""
    cut: str

    def find(self, key: str) -> Storage:
        """As much of a storage as the file has."""
        storage = self.storage
        if key not in self.places:
            raise Error(f"{storage.name} is damaged: it lacks storage {key!r}.")
        at, length, size = self.places[key]
        start = at + _LENGTH_BYTES
        if start > storage.size:
            return PartStorage(storage.name, storage, storage.size, 0)
        if int.from_bytes(storage.read(at, _LENGTH_BYTES), "little") != length:
            raise Error(f"{storage.name} is damaged: storage {key!r} is not where it should be.")
        return PartStorage(storage.name, storage, start, min(size, storage.size - start))


def is_magic(pickled: object) -> bool:
    return type(pickled) is int and pickled == _MAGIC


def read_stream(storage: Storage, start: int, mentions: Mentions) -> Stream:
    """`start` is the end of the first pickle, which holds the magic number."""
    earlier = len(mentions.references)
    _version, at = load(storage, start, mentions)
    _system, at = load(storage, at, mentions)
    root, at = load(storage, at, mentions)
    keys, at = load(storage, at, mentions)
    places = {}
    try:
        references: dict[str, Reference] = {}
        for reference in map(as_reference, filter(is_reference, mentions.references[earlier:])):
            references.setdefault(reference.key, reference)
        for key in keys:
            if not isinstance(key, str):
                raise TypeError
            if (size := references[key].nbytes) is None:
                break  # Without the size of its items, the storages after it cannot be found.
            places[key] = (at, references[key].length, size)
            at += _LENGTH_BYTES + size
    except (LookupError, TypeError, ValueError, AttributeError):
        raise Error(f"{storage.name} is damaged: its list of storages is broken.") from None
    return Stream(root, storage, places, f"{cut_off(storage, at)}." if at > storage.size else "")
