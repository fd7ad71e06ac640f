"""Finding the members of a zip that has lost its directory, by the header before each."""

import struct
from dataclasses import dataclass
from zipfile import ZipInfo

from tensorloupe.formats.common import limits
from tensorloupe.storage.base import Storage

_HEADER = struct.Struct("<4s2xHH4xIIIHH")
_MEMBER, _DESCRIPTOR, _DIRECTORY = b"PK\x03\x04", b"PK\x07\x08", b"PK\x01\x02"
_DESCRIPTORS = (struct.Struct("<4xIII"), struct.Struct("<4xIQQ"))
_SIZES_FOLLOW, _UTF8 = 0x8, 0x800
_ZIP64, _IN_ZIP64 = 1, 0xFFFFFFFF
_DIRECTORY_ENTRY_BYTES, _END_BYTES = 46, 22
_FIRST_SEARCH_BYTES, _SEARCH_BYTES = 4096, 1024 * 1024


@dataclass(frozen=True, slots=True)
class Cut:
    """Where a zip breaks off."""

    member: ZipInfo | None
    """The member in which it does. Its sizes are 0 if its header does not give them."""
    start: int
    """Where that member's data starts; without one, where the whole members end."""
    directory_bytes: int
    """The least that a directory of the known members takes."""


def salvage(storage: Storage) -> tuple[list[ZipInfo], Cut]:
    """The whole members, and what follows them."""
    members: list[ZipInfo] = []
    at, directory = 0, _END_BYTES
    while found := _header(storage, at):
        info, start = found
        directory += _DIRECTORY_ENTRY_BYTES + len(info.filename)
        limits.check(storage.name, directory, limits.HEADER_BYTES, "bytes of zip directory")
        if info.flag_bits & _SIZES_FOLLOW:
            end = _find_descriptor(storage, info, start)
        else:
            end = start + info.compress_size
        # A download may have left zeros, and a writer that died, sizes that it never filled in.
        if end is None or not _is_boundary(storage, end):
            return members, Cut(info, start, directory)
        members.append(info)
        at = end
    return members, Cut(None, at, directory)


def _header(storage: Storage, at: int) -> tuple[ZipInfo, int] | None:
    """The member whose header is at `at`, and where its data starts."""
    if at + _HEADER.size > storage.size:
        return None
    fields = _HEADER.unpack(storage.read(at, _HEADER.size))
    magic, flags, method, crc, packed, size, name_length, extra_length = fields
    start = at + _HEADER.size + name_length + extra_length
    if magic != _MEMBER or start > storage.size:
        return None
    rest = storage.read(at + _HEADER.size, name_length + extra_length)
    if _IN_ZIP64 in (packed, size):
        size, packed = _large_sizes(rest[name_length:])
    info = ZipInfo(rest[:name_length].decode("utf-8" if flags & _UTF8 else "cp437", "replace"))
    info.header_offset, info.flag_bits, info.compress_type = at, flags, method
    info.CRC, info.compress_size, info.file_size = crc, packed, size
    return info, start


def _large_sizes(extra: bytes) -> tuple[int, int]:
    at = 0
    while at + 20 <= len(extra):
        kind, length, size, packed = struct.unpack_from("<HHQQ", extra, at)
        if kind == _ZIP64:
            return size, packed
        at += 4 + length
    return 0, 0


def _find_descriptor(storage: Storage, info: ZipInfo, start: int) -> int | None:
    """Fill in the sizes that follow a member's data, as in torch's zips, and give their end."""
    at, length = start, _FIRST_SEARCH_BYTES
    while at < storage.size:
        block = storage.read(at, min(length + _DESCRIPTORS[0].size, storage.size - at))
        hit = -1
        while 0 <= (hit := block.find(_DESCRIPTOR, hit + 1)) < length:
            size = at + hit - start
            # The same four bytes can occur among the weights, but not with this size after them.
            if block[hit + 8 : hit + 12] != (size & _IN_ZIP64).to_bytes(4, "little"):
                continue
            for layout in _DESCRIPTORS:
                if _is_boundary(storage, end := at + hit + layout.size):
                    crc, packed, unpacked = layout.unpack(storage.read(at + hit, layout.size))
                    if packed == size:
                        info.CRC, info.compress_size, info.file_size = crc, packed, unpacked
                        return end
        at, length = at + length, min(2 * length, _SEARCH_BYTES)
    return None


def _is_boundary(storage: Storage, at: int) -> bool:
    if at > storage.size:
        return False
    following = storage.read(at, min(len(_MEMBER), storage.size - at))
    return _MEMBER.startswith(following) or _DIRECTORY.startswith(following)
