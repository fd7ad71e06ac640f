"""A walk over a msgpack stream that steps over the bytes of arrays."""

import struct
from dataclasses import dataclass, field
from typing import TypeAlias

from tensorloupe.formats.common import limits
from tensorloupe.storage.base import Storage

ITEMS = 10_000_000
"""Keys and values in one file, where an array counts as a handful."""

_CONSTANTS = {0xC0: None, 0xC2: False, 0xC3: True}
_NUMBERS = {0xCA + at: struct.Struct(f">{code}") for at, code in enumerate("fdBHIQbhiq")}
# For each kind, its first bytes and the width of the length that follows them.
_BINARY = {0xC4: 1, 0xC5: 2, 0xC6: 4}
_EXTENSION = {0xC7: 1, 0xC8: 2, 0xC9: 4}
_TEXT = {0xD9: 1, 0xDA: 2, 0xDB: 4}
_LIST = {0xDC: 2, 0xDD: 4}
_MAP = {0xDE: 2, 0xDF: 4}
# Flax's extension types, and the one that Orbax adds.
_ARRAY, _COMPLEX, _SCALAR, _TUPLE = 1, 2, 3, 4


@dataclass(frozen=True, slots=True)
class Span:
    """Bytes that were not read. They may reach past the end of the file."""

    offset: int
    size: int


@dataclass(frozen=True, slots=True)
class PackedArray:
    shape: "Node"
    type_name: str
    data: Span


@dataclass(slots=True)
class Map:
    """Not a dict, since the keys 1 and "1" are spelled alike and both must be kept."""

    pairs: "list[tuple[str, Node]]" = field(default_factory=list)


Node: TypeAlias = "Map | list[Node] | PackedArray | Span | complex | float | int | str | None"


@dataclass(frozen=True, slots=True)
class Unpacked:
    root: Node
    """All that came before the end of the file, or before a fault."""
    end: int
    """Where the walk ended; in a file that is cut off, a place past its end."""
    fault: str
    """What could not be understood there, if anything."""


class _Stop(Exception):
    """The walk can go no further. Its text is the fault, or empty at the end of the file."""


def unpack(storage: Storage) -> Unpacked:
    walk = _Walk(storage)
    root = walk.sequence(1, -1)
    return Unpacked(root[0] if root else None, walk.position, walk.fault or "")


class _Walk:
    def __init__(self, storage: Storage) -> None:
        self.position = 0
        self.fault: str | None = None
        self._storage = storage
        self._file = storage.as_file()
        self._items = 0
        self._bytes_read = 0

    def sequence(self, count: int, depth: int) -> list[Node]:
        """Up to `count` values: fewer once the walk has stopped."""
        limits.check(self._storage.name, depth, limits.NESTING, "levels of nesting")
        values: list[Node] = []
        try:
            while len(values) < count and self.fault is None:
                values.append(self._value(depth + 1))
        except _Stop as stop:
            self.fault = str(stop) if self.fault is None else self.fault
        return values

    def _value(self, depth: int) -> Node:
        self._items += 1
        limits.check(self._storage.name, self._items, ITEMS, "keys and values")
        code = self._integer(1)
        if code < 0x80 or code >= 0xE0:
            return code if code < 0x80 else code - 0x100
        if code < 0x90 or code in _MAP:
            flat = self.sequence(2 * self._length(code, _MAP, 0x80), depth)
            return Map([(self._key(k), v) for k, v in zip(flat[::2], flat[1::2], strict=False)])
        if code < 0xA0 or code in _LIST:
            return self.sequence(self._length(code, _LIST, 0x90), depth)
        if code < 0xC0 or code in _TEXT:
            return self._take(self._length(code, _TEXT, 0xA0)).decode(errors="replace")
        if code in _CONSTANTS:
            return _CONSTANTS[code]
        if code in _NUMBERS:
            number: float = _NUMBERS[code].unpack(self._take(_NUMBERS[code].size))[0]
            return number
        if code in _BINARY:
            return self._skip(self._integer(_BINARY[code]))
        if code in _EXTENSION:
            return self._extension(self._integer(_EXTENSION[code]), depth)
        if 0xD4 <= code <= 0xD8:
            return self._extension(1 << (code - 0xD4), depth)
        raise _Stop("a byte that msgpack never writes")

    def _extension(self, size: int, depth: int) -> Node:
        kind = self._integer(1)
        if kind not in (_ARRAY, _COMPLEX, _SCALAR, _TUPLE):
            return self._skip(size)
        end = self.position + size
        inner = self.sequence(1, depth)
        if self.fault is None and self.position != end:
            raise _Stop("a value of the wrong length")
        match inner:
            case [list(items)] if kind == _TUPLE:
                return items
            case [[float(real), float(imaginary)]] if kind == _COMPLEX:
                return complex(real, imaginary)
            case [[shape, str(type_name), Span() as data]] if kind in (_ARRAY, _SCALAR):
                return PackedArray(shape, type_name, data)
        if self.fault == "":
            self.position = max(self.position, end)
        raise _Stop("a value that Flax does not write")

    def _key(self, key: Node) -> str:
        if isinstance(key, Span) and key.size <= limits.NAME_LENGTH:
            return self._storage.read(key.offset, key.size).decode(errors="replace")
        if isinstance(key, list):
            return ".".join(map(self._key, key))
        return "?" if isinstance(key, Span | Map | PackedArray) else str(key)

    def _length(self, code: int, widths: dict[int, int], first_short: int) -> int:
        return self._integer(widths[code]) if code in widths else code - first_short

    def _integer(self, width: int) -> int:
        return int.from_bytes(self._take(width))

    def _skip(self, size: int) -> Span:
        self.position += size
        if self.position > self._storage.size:
            self.fault = ""
        else:
            self._file.seek(self.position)
        return Span(self.position - size, size)

    def _take(self, size: int) -> bytes:
        self.position += size
        if self.position > self._storage.size:
            raise _Stop
        self._bytes_read += size
        limits.check(
            self._storage.name, self._bytes_read, limits.HEADER_BYTES, "bytes outside its arrays"
        )
        return self._file.read(size)
