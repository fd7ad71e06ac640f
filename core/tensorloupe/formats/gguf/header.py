"""A GGUF header: typed metadata, then the name, shape, type and offset of each tensor."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tensorloupe.formats.common import limits
from tensorloupe.formats.common.diagnosis import cut_off
from tensorloupe.storage.base import Storage
from tensorloupe.system.errors import Error
from tensorloupe.tensor.regions import Shape
from tensorloupe.tensor.snapshot import Plain

_NUMBERS = {**dict(enumerate("BbHhIif?")), 10: "Q", 11: "q", 12: "d"}
_STRING, _ARRAY = 8, 9
_TOKENS = "tokenizer.ggml.tokens"
_DEFAULT_ALIGNMENT = 32
_READ_AHEAD = 2**18


class Listing(NamedTuple):
    name: str
    shape: Shape
    """Outermost first, as numpy has it."""
    code: int
    offset: int
    """From the start of the data."""


@dataclass(frozen=True, slots=True)
class Header:
    big_endian: bool
    metadata: dict[str, Plain]
    listings: list[Listing]
    data_start: int


class _Shortened(list[Plain]):
    """The start of a long list, with the bytes of all of it. Few callers need those decoded."""

    stored: bytes
    code: str
    """For `struct`: the byte order, and the type of an item if that is a number."""


def whole_list(value: Plain) -> Sequence[Any]:
    """Every item of a list of metadata, also of one that is shown shortened."""
    if not isinstance(value, _Shortened):
        return value if isinstance(value, list) else []
    data = value.stored
    if value.code[1:]:
        return [number for (number,) in struct.iter_unpack(value.code, data)]
    length_at, end, strings = struct.Struct(f"{value.code}Q").unpack_from, 0, []
    while end < len(data):
        start = end + 8
        end = start + length_at(data, end)[0]
        strings.append(data[start:end].decode("utf-8", "backslashreplace"))
    return strings


def read_header(storage: Storage) -> Header:
    source = storage.name
    cursor = _Cursor(storage)
    cursor.take(4)
    # The byte order shows only in the version, which is a small number.
    stamp = cursor.take(4)
    cursor.order = ">" if stamp[:2] == b"\0\0" else "<"
    (version,) = struct.unpack(f"{cursor.order}I", stamp)
    if version not in (2, 3):
        raise Error(f"{source} is GGUF version {version:,}, but only 2 and 3 can be read.")
    tensors, items = cursor.integer("Q"), cursor.integer("Q")
    limits.check(source, tensors, limits.TENSORS, "tensors")
    limits.check(source, items, limits.METADATA_ITEMS, "items of metadata")

    metadata = {}
    for _ in range(items):
        key = cursor.string()
        metadata[key] = _value(cursor, key, cursor.integer("I"), 0)
    listings = [_listing(cursor) for _ in range(tensors)]
    alignment = metadata.get("general.alignment", _DEFAULT_ALIGNMENT)
    if type(alignment) is not int or alignment < 1:
        raise Error(f"{source} is damaged: its general.alignment is not a positive integer.")
    return Header(cursor.order == ">", metadata, listings, cursor.at + -cursor.at % alignment)


class _Cursor:
    """Reads on from the start of the file."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self.order = "<"
        self.at = 0
        self._data = bytearray()

    def need(self, end: int) -> None:
        """Have the file's first `end` bytes at hand."""
        storage, have = self.storage, len(self._data)
        if end <= have:
            return
        limits.check(storage.name, end, limits.HEADER_BYTES, "bytes of header")
        if end > storage.size:
            raise Error(f"{cut_off(storage, end, exactly=False)}, and with them all tensors.")
        self._data += storage.read(have, min(end + _READ_AHEAD, storage.size) - have)

    def skip(self, length: int) -> None:
        self.at += length
        self.need(self.at)

    def take(self, length: int) -> bytearray:
        self.skip(length)
        return self._data[self.at - length : self.at]

    def since(self, start: int) -> bytes:
        return bytes(memoryview(self._data)[start : self.at])

    def numbers(self, code: str, count: int) -> list[Plain]:
        raw = self.take(count * struct.calcsize(f"<{code}"))
        return list(struct.unpack(f"{self.order}{count}{code}", raw))

    def integer(self, code: str) -> int:
        layout = self.order + code
        return int(struct.unpack(layout, self.take(struct.calcsize(layout)))[0])

    def string(self) -> str:
        return self.take(self.integer("Q")).decode(errors="backslashreplace")

    def strings(self, count: int, keep: int) -> list[Plain]:
        """Pass `count` strings and give the first `keep`. Most of a header goes through here."""
        length_at = struct.Struct(f"{self.order}Q").unpack_from
        data, end = self._data, self.at
        self.need(end + 8 * count)
        have = len(data)
        kept: list[Plain] = []
        for number in range(count):
            start = end + 8
            if start > have:
                self.need(start)
                have = len(data)
            end = start + length_at(data, end)[0]
            if end > have:
                self.need(end)
                have = len(data)
            if number < keep:
                kept.append(data[start:end].decode("utf-8", "backslashreplace"))
        self.at = end
        return kept


def _value(cursor: _Cursor, key: str, kind: int, depth: int) -> Plain:
    if kind in _NUMBERS:
        return cursor.numbers(_NUMBERS[kind], 1)[0]
    if kind == _STRING:
        return cursor.string()
    if kind == _ARRAY:
        return _array(cursor, key, depth)
    raise _unknown_kind(cursor, key, kind)


def _array(cursor: _Cursor, key: str, depth: int) -> list[Plain]:
    limits.check(cursor.storage.name, depth, limits.NESTING, "levels of nesting")
    kind, count = cursor.integer("I"), cursor.integer("Q")
    keep = count if key == _TOKENS and kind == _STRING else min(count, limits.METADATA_LIST)
    start = cursor.at
    items: list[Plain]
    if kind in _NUMBERS:
        items = cursor.numbers(_NUMBERS[kind], keep)
        cursor.skip((count - keep) * struct.calcsize(f"<{_NUMBERS[kind]}"))
    elif kind == _STRING:
        items = cursor.strings(count, keep)
    elif kind == _ARRAY:
        items = [_array(cursor, key, depth + 1) for _ in range(keep)]
        for _ in range(count - keep):
            _array(cursor, key, depth + 1)
    else:
        raise _unknown_kind(cursor, key, kind)
    if count == keep:
        return items
    items.append(f"… {count - keep:,} more")
    if kind == _ARRAY:
        return items
    shortened = _Shortened(items)
    shortened.stored, shortened.code = cursor.since(start), cursor.order + _NUMBERS.get(kind, "")
    return shortened


def _unknown_kind(cursor: _Cursor, key: str, kind: int) -> Error:
    return Error(f"{cursor.storage.name} is damaged: {key[:80]!r} has the unknown type {kind:,}.")


def _listing(cursor: _Cursor) -> Listing:
    source = cursor.storage.name
    name, rank = cursor.string(), cursor.integer("I")
    limits.check(source, rank, limits.RANK, f"axes in {name[:80]!r}")
    shape = limits.checked_shape(source, name[:80], cursor.numbers("Q", rank)[::-1])
    return Listing(name, shape, cursor.integer("I"), cursor.integer("Q"))
