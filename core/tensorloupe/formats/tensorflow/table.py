"""The sorted table, in LevelDB's format, that is a checkpoint's index."""

from collections.abc import Iterator

from tensorloupe.formats.common import limits
from tensorloupe.formats.common.protobuf import Field
from tensorloupe.storage.base import Storage
from tensorloupe.system.errors import Error

_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
_FOOTER_BYTES = 48
_KEY_BYTES = 2 * limits.NAME_LENGTH


class SortedTable:
    def __init__(self, storage: Storage) -> None:
        limits.check(storage.name, storage.size, limits.HEADER_BYTES, "bytes in its index")
        self._name, self._data = storage.name, storage.read(0, storage.size)

    def items(self) -> Iterator[tuple[bytes, Field]]:
        """Each key, with the range of its value. Raises `Error` where it can go no further."""
        data = self._data
        if len(data) < _FOOTER_BYTES or not data.endswith(_MAGIC):
            yield from self._run(0, len(data))  # The first block needs no footer to be found.
            raise self._broken()
        (_, _, start, size), _ = self._numbers(len(data) - _FOOTER_BYTES, 4)
        end = 0
        for _, handle in self._block(start, size):
            (start, size), _ = self._numbers(handle.start, 2)
            if start < end:
                raise self._broken()
            end = start + size
            yield from self._block(start, size)

    def _block(self, start: int, size: int) -> Iterator[tuple[bytes, Field]]:
        stop = start + size
        if size < 4 or stop >= len(self._data):
            raise self._broken()
        if self._data[stop]:
            raise Error(f"{self._name} is damaged or compressed, which TensorFlow's never are.")
        restarts = int.from_bytes(self._data[stop - 4 : stop], "little")
        if 4 * (restarts + 1) > size:
            raise self._broken()
        return self._run(start, stop - 4 * (restarts + 1))

    def _run(self, at: int, stop: int) -> Iterator[tuple[bytes, Field]]:
        key = b""
        while at < stop:
            (shared, own, length), at = self._numbers(at, 3)
            if (
                shared > len(key)
                or shared + own > _KEY_BYTES
                or not length
                or at + own + length > stop
            ):
                raise self._broken()
            key = key[:shared] + self._data[at : at + own]
            at += own + length
            yield key, Field(0, at - length, at)

    def _numbers(self, at: int, count: int) -> tuple[list[int], int]:
        numbers, value, shift = [], 0, 0
        for used, byte in enumerate(self._data[at : at + 10 * count], 1):
            value, shift = value | (byte & 0x7F) << shift, shift + 7
            if byte < 0x80:
                numbers.append(value)
                value = shift = 0
                if len(numbers) == count:
                    return numbers, at + used
        raise self._broken()

    def _broken(self) -> Error:
        return Error(f"{self._name} is cut off or damaged: its list of tensors breaks off.")


def slice_key(name: bytes, extents: list[tuple[int, int]]) -> bytes:
    """Under which a part of a tensor is listed, by its start and length along each axis."""
    escaped = b"".join({0: b"\0\xff", 255: b"\xff\0"}.get(byte, bytes([byte])) for byte in name)
    rank = bytes([1, len(extents)]) if extents else b"\0"
    numbers = b"".join(_ordered(number) for extent in extents for number in extent)
    return b"\0" + escaped + b"\0\1" + rank + numbers


def _ordered(number: int) -> bytes:
    """So that bytes sort as numbers do: the leading bits tell the length."""
    length = number.bit_length() // 7 + 1
    header = (2**length - 1) << 7 * length
    return int(number % 256**length ^ header).to_bytes(length)
