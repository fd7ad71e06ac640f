"""What a gzip file holds, as a storage. Only decompressing it once tells its size."""

import zlib
from typing import NamedTuple

from zlib_ng.zlib_ng import crc32

from tensorloupe.formats.common import limits
from tensorloupe.formats.zipped.deflate import InflatedStorage, Recent
from tensorloupe.storage.base import JoinedStorage, PartStorage, Storage
from tensorloupe.storage.interruption import check_interruption
from tensorloupe.system.errors import Error

STREAMS = 1_000_000
"""gzip files end to end, as bgzip writes them."""
_MAGIC = b"\x1f\x8b\x08"
_HAS_CRC, _HAS_EXTRA, _HAS_NAME, _HAS_COMMENT = 2, 4, 8, 16
_HEADER_BYTES, _TRAILER_BYTES = 10, 8
_FIRST_BYTES = 256
"""Of a stream, since zlib copies what it was given beyond the end."""
_STEP_BYTES = 64 * 1024
_CUT = "is cut off: its compressed data ends early, with an unknown number of bytes missing"


class _Stream(NamedTuple):
    start: int
    end: int
    size: int
    crc: int
    fault: str = ""


class _Window:
    """Reads a step at a time, however small the streams in it are."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self._start, self._data = 0, b""

    def up_to(self, at: int, length: int) -> bytes:
        skip = at - self._start
        if not 0 <= skip <= len(self._data) - length:
            check_interruption()
            if (left := self.storage.size - at) <= 0:
                return b""
            self._start, self._data, skip = at, self.storage.read(at, min(left, _STEP_BYTES)), 0
        return self._data[skip : skip + length]


def is_gzip(storage: Storage) -> bool:
    return storage.read(0, min(len(_MAGIC), storage.size)) == _MAGIC


def decompressed(storage: Storage, most: int) -> tuple[Storage, str]:
    """All that can be decompressed, and a sentence if the file is damaged."""
    window = _Window(storage)
    streams: list[_Stream] = []
    at, size, fault = 0, 0, ""
    while not fault and (header := window.up_to(at, _HEADER_BYTES)).startswith(_MAGIC):
        if len(streams) == STREAMS:
            raise limits.past(storage.name, STREAMS, "gzip streams")
        start = _after_header(window, at + _HEADER_BYTES, int.from_bytes(header[3:4]))
        streams.append(stream := _measure(window, min(start, storage.size), size, most))
        at, size, fault = stream.end + _TRAILER_BYTES, size + stream.size, stream.fault
    damage = f"{storage.name} {fault}." if fault else ""
    if not size:
        raise Error(damage or f"{storage.name} is compressed with gzip, but holds nothing.")
    recent = Recent()
    pieces = []
    for start, end, count, crc, _ in streams:
        data = PartStorage(storage.name, storage, start, end - start)
        pieces.append(InflatedStorage(data, count, crc, recent, is_verified=True))
    return JoinedStorage(storage.name, pieces), damage


def _after_header(window: _Window, at: int, flags: int) -> int:
    if flags & _HAS_EXTRA:
        at += 2 + int.from_bytes(window.up_to(at, 2), "little")
    for flag in (_HAS_NAME, _HAS_COMMENT):
        if flags & flag:
            if (length := window.up_to(at, _FIRST_BYTES).find(0)) < 0:
                length = len(window.up_to(at, _STEP_BYTES).partition(b"\0")[0])
            at += length + 1
    return at + 2 if flags & _HAS_CRC else at


def _measure(window: _Window, start: int, before: int, most: int) -> _Stream:
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    at, size, crc = start, 0, 0
    while not inflater.eof:
        if not (data := inflater.unconsumed_tail):
            data = window.up_to(at, min(at - start + _FIRST_BYTES, _STEP_BYTES))
            at += len(data)
        try:
            part = inflater.decompress(data, _STEP_BYTES)
        except zlib.error:
            fault = f"is damaged: it cannot be decompressed beyond {before + size:,} bytes"
            return _Stream(start, at, size, crc, fault)
        if not part and not data:
            return _Stream(start, at, size, crc, _CUT)
        size, crc = size + len(part), crc32(part, crc)
        if before + size > most:
            raise limits.past(window.storage.name, most, "bytes when decompressed")
    end = at - len(inflater.unused_data)
    trailer, fault = window.up_to(end, _TRAILER_BYTES), ""
    if len(trailer) < _TRAILER_BYTES:
        fault = "is cut off: the checksum at its end is missing"
    elif int.from_bytes(trailer[:4], "little") != crc:
        fault = "is damaged: its checksum does not match, so any of its values may be wrong"
    return _Stream(start, end, size, crc, fault)
