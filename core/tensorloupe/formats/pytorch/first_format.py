"""The tar of torch 0.1, in which torchvision published its first pretrained models.

Its members are `storages`, `tensors` that view them, and a `pickle` that refers to both by number.
"""

import struct
import tarfile
from typing import Any

from tensorloupe.formats.common import limits
from tensorloupe.formats.common.contents import Contents
from tensorloupe.formats.common.folder import Folder
from tensorloupe.formats.pickled.machine import load
from tensorloupe.formats.pickled.meanings import Resolver
from tensorloupe.formats.pickled.records import PERSISTENT, Mentions, Record
from tensorloupe.formats.pytorch.listing import Listing
from tensorloupe.formats.pytorch.storages import Storages, as_reference
from tensorloupe.storage.base import PartStorage, Storage
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.lazy import LazyArray

_MEMBERS = 4
_BROKEN = (
    *(tarfile.TarError, struct.error, LookupError, TypeError, ValueError, AttributeError),
    *(MemoryError, OverflowError, RecursionError),  # tarfile trusts its extended headers.
)


def read(storage: Storage, folder: Folder) -> Contents:
    listing = Listing(Contents(storage.name, "PyTorch"))
    try:
        members = _members(storage)
        arrays = _arrays(members, listing)
        pickled = members["pickle"]
    except _BROKEN:
        raise Error(
            f"{storage.name} is cut off or damaged: it starts as a tar of torch 0.1, "
            "but its parts are missing or broken."
        ) from None

    def numbered(record: Record, _: Resolver) -> object:
        return arrays[int(record.args[0])]

    listing.add(load(pickled, 0, listing.mentions)[0], extra={PERSISTENT: numbered})
    return listing.finish()


def _members(storage: Storage) -> dict[str, Storage]:
    members: dict[str, Storage] = {}
    with tarfile.open(fileobj=storage.as_file(), mode="r:") as tar:
        for _, info in zip(range(_MEMBERS), tar, strict=False):
            if not 0 <= info.size <= storage.size - info.offset_data:
                raise ValueError
            members[info.name] = PartStorage(storage.name, storage, info.offset_data, info.size)
    return members


def _arrays(members: dict[str, Storage], listing: Listing) -> dict[int, LazyArray]:
    """Every storage and tensor, by its number."""
    data: dict[str, Storage] = {}
    storages = Storages(data.__getitem__, listing.contents)
    arrays: dict[int, LazyArray] = {}
    places: dict[int, tuple[str, str, int]] = {}

    part = _Part(members["storages"], listing.mentions)
    for _ in range(part.pickled()):
        number, device, kind = part.pickled()
        key = f"{number:d}"
        reference = as_reference(("storage", kind, key, device, *part.numbers("q")))
        data[key] = part.skip(reference.nbytes or 0)
        places[number] = (key, reference.type_name, 0)
        arrays[number] = storages.view(*places[number], (reference.length,), (1,))
    for number, root, start, _length in part.pickled():
        places[int(number)] = (*places[int(root)][:2], int(start))

    part = _Part(members["tensors"], listing.mentions)
    for _ in range(part.pickled()):
        number, root, _kind = part.pickled()
        (rank,) = part.numbers("i4x")
        limits.check(part.storage.name, rank, limits.RANK, "axes in a tensor")
        shape = limits.checked_shape(part.storage.name, "a tensor", part.numbers(f"{rank}q"))
        *strides, offset = part.numbers(f"{rank + 1}q")
        key, type_name, start = places[int(root)]
        arrays[int(number)] = storages.view(key, type_name, start + offset, shape, tuple(strides))
    return arrays


class _Part:
    """A member, in which pickles and raw numbers follow one another."""

    def __init__(self, storage: Storage, mentions: Mentions) -> None:
        self.storage = storage
        self._mentions = mentions
        self._at = 0

    def pickled(self) -> Any:
        value, self._at = load(self.storage, self._at, self._mentions)
        return value

    def skip(self, size: int) -> Storage:
        if self._at + size > self.storage.size:
            raise ValueError
        self._at += size
        return PartStorage(self.storage.name, self.storage, self._at - size, size)

    def numbers(self, layout: str) -> tuple[int, ...]:
        size = struct.calcsize(f"<{layout}")
        return struct.unpack(f"<{layout}", self.skip(size).read(0, size))
