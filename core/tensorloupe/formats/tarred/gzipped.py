"""What a gzip file holds, as a storage. Only decompressing it once tells its size."""

import zlib
from typing import NamedTuple

from tensorloupe.formats import limits
from tensorloupe.formats.zipped.inflating import InflatedStorage, Recent
from tensorloupe.tensor.errors import Error
from tensorloupe.tensor.storage import JoinedStorage, PartStorage, Storage

STREAMS = 1_000_000
"""gzip files end to end, as bgzip writes them."""
_MAGIC = b"\x1f\x8b\x08"
_HAS_CRC, _HAS_EXTRA, _HAS_NAME, _HAS_COMMENT = 2, 4, 8, 16
_TRAILER_BYTES = 8
_STEP_BYTES = 64 * 1024
_CUT = "is cut off: its compressed data ends early, with an unknown number of bytes missing"


class _Stream(NamedTuple):
    end: int
    size: int
    crc: int
    fault: str = ""


def is_gzip(storage: Storage, at: int = 0) -> bool:
    return _up_to(storage, at, len(_MAGIC)) == _MAGIC


def decompressed(storage: Storage, most: int) -> tuple[Storage, str]:
    """All that can be decompressed, and a sentence if the file is damaged."""
    recent = Recent()
    pieces: list[Storage] = []
    at, size, fault = 0, 0, ""
    while not fault and is_gzip(storage, at):
        limits.check(storage.name, len(pieces), STREAMS, "gzip streams")
        start = min(_after_header(storage, at), storage.size)
        stream = _measure(storage, start, size, most)
        data = PartStorage(storage.name, storage, start, stream.end - start)
        pieces.append(InflatedStorage(data, stream.size, stream.crc, recent))
        at, size, fault = stream.end + _TRAILER_BYTES, size + stream.size, stream.fault
    damage = f"{storage.name} {fault}." if fault else ""
    if not size:
        raise Error(damage or f"{storage.name} is compressed with gzip, but holds nothing.")
    return JoinedStorage(storage.name, pieces), damage


def _up_to(storage: Storage, at: int, length: int) -> bytes:
    return storage.read(at, min(length, storage.size - at)) if at < storage.size else b""


def _after_header(storage: Storage, at: int) -> int:
    flags = int.from_bytes(_up_to(storage, at + 3, 1))
    at += 10
    if flags & _HAS_EXTRA:
        at += 2 + int.from_bytes(_up_to(storage, at, 2), "little")
    for flag in (_HAS_NAME, _HAS_COMMENT):
        if flags & flag:
            at += len(_up_to(storage, at, _STEP_BYTES).partition(b"\0")[0]) + 1
    return at + 2 if flags & _HAS_CRC else at


def _measure(storage: Storage, at: int, before: int, most: int) -> _Stream:
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    size = crc = 0
    while not inflater.eof:
        if not (data := inflater.unconsumed_tail):
            data = _up_to(storage, at, _STEP_BYTES)
            at += len(data)
        try:
            part = inflater.decompress(data, _STEP_BYTES)
        except zlib.error:
            fault = f"is damaged: it cannot be decompressed beyond {before + size:,} bytes"
            return _Stream(at, size, crc, fault)
        if not part and not data:
            return _Stream(at, size, crc, _CUT)
        size, crc = size + len(part), zlib.crc32(part, crc)
        limits.check(storage.name, before + size, most, "bytes when decompressed")
    end = at - len(inflater.unused_data)
    trailer = _up_to(storage, end, _TRAILER_BYTES)
    if len(trailer) < _TRAILER_BYTES:
        return _Stream(end, size, crc, "is cut off: the checksum at its end is missing")
    if int.from_bytes(trailer[:4], "little") != crc:
        fault = "is damaged: its checksum does not match, so any of its values may be wrong"
        return _Stream(end, size, crc, fault)
    return _Stream(end, size, crc)
