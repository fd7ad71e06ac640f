"""The tensors of a GGUF file, or of all the parts into which a model was split."""

import re
from itertools import pairwise
from math import prod

from tensorloupe.formats.common import limits
from tensorloupe.formats.common.contents import Contents, surviving
from tensorloupe.formats.common.diagnosis import cut_off, why_unknown
from tensorloupe.formats.common.folder import Folder
from tensorloupe.formats.gguf.blocks import encoding_of, why_undecodable
from tensorloupe.formats.gguf.header import Header, Listing, read_header
from tensorloupe.storage.base import Storage
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.lazy import Backing, LazyArray, Unreadable
from tensorloupe.tensor.arrays.strided import stored
from tensorloupe.tensor.dtypes import UNKNOWN
from tensorloupe.tensor.snapshot import Entry, Trait
from tensorloupe.tensor.text import counted, listed

_PART = re.compile(r"(?i)(.*-)([0-9]{5})(-of-([0-9]{5}).*)")
_MOST_PARTS = 2**16 - 1


def read(storage: Storage, folder: Folder) -> Contents:
    contents = Contents(storage.name, "GGUF", Trait.GGUF)
    header = read_header(storage)
    count = header.metadata.get("split.count")
    if type(count) is not int or count < 2:
        _add_part(contents, storage, header)
        return contents
    limits.check(storage.name, count, _MOST_PARTS, "parts")
    own = _PART.fullmatch(folder.name_of(storage))
    if own is None or int(own[4]) != count or not 1 <= int(own[2]) <= count:
        _add_part(contents, storage, header)
        contents.damage.append(
            f"{storage.name} is one of {count:,} parts, and the others cannot be found "
            f"because its name does not end like -00001-of-{count:05}.gguf."
        )
        return contents

    missing = []
    parts = [f"{own[1]}{number:05}{own[3]}" for number in range(1, count + 1)]
    folder.expect(parts)
    for file in parts:
        if file == own[0]:
            _add_part(contents, storage, header)
        elif not folder.has(file):
            missing.append(file)
        elif other := _other_part(contents, folder, file):
            _add_part(contents, *other)
    if missing:
        total = header.metadata.get("split.tensors.count")
        lost = total - len(contents.entries) if type(total) is int else 0
        without = f" That leaves out {counted(lost, 'tensor')}." if lost > 0 else ""
        contents.damage.append(
            f"{storage.name} is missing {len(missing):,} of its {count:,} parts: "
            f"{listed(missing, 3)}.{without}"
        )
    return contents


def _other_part(contents: Contents, folder: Folder, file: str) -> tuple[Storage, Header] | None:
    with surviving(contents.damage):
        storage = folder.open(file)
        if storage.read(0, min(storage.size, 4)) != b"GGUF":
            raise Error(why_unknown(storage))
        return storage, read_header(storage)
    return None


def _add_part(contents: Contents, storage: Storage, header: Header) -> None:
    for key, value in header.metadata.items():
        if key not in contents.metadata:
            contents.describe(key, value)
    following = dict(pairwise(sorted({listing.offset for listing in header.listings})))
    size, lost, misfits = 0, 0, []
    for listing in header.listings:
        name, start = listing.name, header.data_start + listing.offset
        room = following[listing.offset] - listing.offset if listing.offset in following else None
        array = _array(storage, header, listing, storage.size - start if room is None else room)
        nbytes = array.backing.nbytes
        reason = ""
        if not _has_whole_blocks(header, listing) or (room is not None and nbytes > room):
            reason = f"{storage.name} is damaged: the shape of {name!r} does not fit its data."
            misfits.append(name)
        elif array.size:
            size = max(size, start + nbytes)
            if start + nbytes > storage.size:
                reason = f"{storage.name} is cut off before the end of {name!r}."
                lost += 1
        if reason:
            array = Unreadable(array.dtype, array.shape, reason, array.backing)
        contents.add_entry(name, Entry(array, storage.name))
    if misfits:
        contents.damage.append(
            f"{storage.name} is damaged: the shape does not fit the data of {listed(misfits, 3)}."
        )
    if size > storage.size:
        total = len(header.listings)
        whole = f"{total - lost - len(misfits):,} of {counted(total, 'tensor')}"
        contents.damage.append(f"{cut_off(storage, size)}, which leaves {whole} whole.")


def _has_whole_blocks(header: Header, listing: Listing) -> bool:
    encoding = encoding_of(listing.code, big_endian=header.big_endian)
    return encoding is None or prod(listing.shape[-1:]) % encoding.block_values == 0


def _array(storage: Storage, header: Header, listing: Listing, room: int) -> LazyArray:
    """`room` stands in for the size of a tensor whose type is unknown."""
    _, shape, code, offset = listing
    encoding = encoding_of(code, big_endian=header.big_endian)
    if encoding is None:
        nbytes = max(room, 0)
        backing = Backing(f"type {code}", 8 * nbytes / max(prod(shape), 1), nbytes)
        reason = f"{storage.name} stores this tensor as type {code}, which is not a known type."
        return Unreadable(UNKNOWN, shape, reason, backing)
    array = stored(storage, header.data_start + offset, encoding, shape)
    if why := why_undecodable(encoding, big_endian=header.big_endian):
        reason = f"{storage.name} stores this tensor as {why}."
        return Unreadable(array.dtype, shape, reason, array.backing)
    return array
