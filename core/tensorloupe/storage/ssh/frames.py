"""Messages on a pipe. Each has the number of its request, and may be compressed."""

import struct
from typing import IO

from zlib_ng import zlib_ng

GREETING = b"\0tensorloupe is listening: "
"""Its release follows, on one line. What a login script prints comes before it."""
PULSE_SECONDS = 5.0
PULSE = 0
"""The number of a message that only says that the far side is alive."""
LARGEST = 256 * 1024 * 1024

_HEAD = struct.Struct("<III")
_TRIAL = 8 * 1024


class Garbled(Exception):
    pass


def packed(number: int, body: bytes | bytearray) -> bytes:
    """Weights hardly shrink, and figures and text do."""
    middle = body[len(body) // 2 :][:_TRIAL]
    shrinks = len(body) > 512 and len(zlib_ng.compress(middle, 2)) < 0.7 * len(middle)
    sent = zlib_ng.compress(body, 2) if shrinks else body
    return _HEAD.pack(number, len(sent), len(body) * shrinks) + sent


def read(stream: IO[bytes]) -> tuple[int, bytes, int]:
    """The number, the body, and the bytes that it took. Raises `EOFError` and `Garbled`."""
    number, length, whole = _HEAD.unpack(_exactly(stream, _HEAD.size))
    if max(length, whole) > LARGEST:
        raise Garbled
    body = _exactly(stream, length)
    if whole:
        try:
            body = zlib_ng.decompressobj().decompress(body, whole + 1)
        except zlib_ng.error:  # type: ignore[misc]
            raise Garbled from None
        if len(body) != whole:
            raise Garbled
    return number, body, _HEAD.size + length


def _exactly(stream: IO[bytes], length: int) -> bytes:
    if len(data := stream.read(length)) < length:
        raise EOFError
    return data
