"""A zip's members as storages. Opening one reads its directory, unless it has lost that."""

import struct
import zipfile
import zlib
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cached_property

from tensorloupe.formats.common import limits
from tensorloupe.formats.zipped.checksums import CheckedStorage
from tensorloupe.formats.zipped.deflate import InflatedStorage, Recent
from tensorloupe.formats.zipped.salvage import Cut, salvage
from tensorloupe.storage.base import BytesStorage, PartStorage, RemoteRange, Storage
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.ahead import expecting_bytes

_LOCAL_HEADER = struct.Struct("<4s22xHH")
_USUAL_HEADER_BYTES = 512
_ENCRYPTED = 0x1
_BEGINNING_BYTES = 64 * 1024


class Archive:
    def __init__(self, storage: Storage) -> None:
        self.name = storage.name
        self._storage = storage
        self._recent = Recent()
        directory = _directory(storage)
        self.cut: Cut | None = None
        if directory is None:
            directory, self.cut = salvage(storage)
        self._members = {
            info.filename: info
            for info in directory
            if not info.filename.endswith("/") and not info.filename.startswith("__MACOSX/")
        }
        self.names = self._members.keys()
        """Of the members that are whole."""

    def member(self, name: str) -> Storage:
        """The bytes of a member, decompressed as they are read."""
        info = self._members.get(name)
        if info is None and self.cut:
            raise Error(self.loss(name))
        if info is None:
            raise Error(f"{self.name} is damaged: it lacks the member {name!r}.")
        label = f"{name!r} in {self.name}"
        if info.flag_bits & _ENCRYPTED:
            raise Error(f"{label} is encrypted.")
        if info.header_offset + info.compress_size > self._storage.size:
            raise Error(f"{label} is damaged: it reaches past the end of the file.")
        data = _MemberBytes(label, self._storage, info.header_offset, info.compress_size)
        if info.compress_type == zipfile.ZIP_STORED:
            if not info.CRC:  # torch can be told not to compute it.
                return data
            return CheckedStorage(data, info.CRC)
        if info.compress_type != zipfile.ZIP_DEFLATED:
            method = zipfile.compressor_names.get(info.compress_type)  # type: ignore[attr-defined]
            raise Error(
                f"{label} is compressed with {method or 'an unknown method'}; "
                "only stored and deflated members can be read."
            )
        limits.check(label, info.file_size, limits.DECOMPRESSED_BYTES, "bytes when decompressed")
        if info.file_size > limits.DEFLATE_RATIO * (data.size + 1):
            raise Error(f"{label} is damaged: it claims more bytes than it can decompress to.")
        return InflatedStorage(data, info.file_size, info.CRC, self._recent)

    def expecting_starts(self) -> AbstractContextManager[None]:
        """Meanwhile, the first bytes of every member will be read."""
        offsets = (info.header_offset for info in self._members.values())
        return expecting_bytes(self._storage, offsets, 4 * _USUAL_HEADER_BYTES)

    def loss(self, name: str) -> str:
        """Why a member of a cut-off archive cannot be read."""
        return f"{self.name} is cut off before the end of {name!r}."

    def is_loss(self, sentence: str) -> bool:
        return f"{self.name} is cut off" in sentence

    def remains(self) -> dict[str, Storage]:
        """What is left of the member in which the file breaks off; if deflated, only its start."""
        if self.cut is None or self.cut.member is None:
            return {}
        name, start = self.cut.member.filename, self.cut.start
        left = PartStorage(self.name, self._storage, start, self._storage.size - start)
        if self.cut.member.compress_type == zipfile.ZIP_STORED:
            return {name: left}
        data = left.read(0, min(left.size, _BEGINNING_BYTES))
        try:
            data = zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, _BEGINNING_BYTES)
        except zlib.error:
            return {}
        return {name: BytesStorage(self.name, data)}


def _directory(storage: Storage) -> list[zipfile.ZipInfo] | None:
    file = limits.LimitedFile(storage, limits.HEADER_BYTES, "bytes of zip directory")
    try:
        with zipfile.ZipFile(file) as archive:
            members = archive.infolist()
    except (zipfile.BadZipFile, NotImplementedError, OSError, ValueError, OverflowError):
        return None
    # zipfile finds only the last of several archives, and takes the others for a preamble.
    if min((member.header_offset for member in members), default=0) != 0:
        raise Error(
            f"{storage.name} is damaged, or is several zip archives end to end, "
            "like one part of a distributed checkpoint."
        )
    return members


class _MemberBytes(Storage):
    """What follows a member's local header, which is not read until the member is."""

    def __init__(self, name: str, archive: Storage, header_offset: int, size: int) -> None:
        super().__init__(name, size)
        self._archive = archive
        self._header_offset = header_offset

    @cached_property
    def _start(self) -> int:
        header = self._archive.read(self._header_offset, _LOCAL_HEADER.size)
        magic, name_length, extra_length = _LOCAL_HEADER.unpack(header)
        start: int = self._header_offset + len(header) + name_length + extra_length
        if magic != b"PK\x03\x04" or start + self.size > self._archive.size:
            raise Error(f"{self.name} is damaged: it is not where the zip's directory says.")
        return start

    def remote_range(self, start: int, stop: int) -> "RemoteRange | None":
        """With room for the local header, whose size it would take a request to learn."""
        at = self._header_offset
        return self._archive.remote_range(at + start, at + stop + _USUAL_HEADER_BYTES)

    def fill(self, offsets: Sequence[int], length: int, into: memoryview) -> None:
        start = self._start
        self._archive.fill([start + offset for offset in offsets], length, into)
