"""Protobuf's wire format, walked over a storage without reading the fields that are passed over."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from tensorloupe.formats.common import limits
from tensorloupe.storage.base import BytesStorage, PartStorage, Storage
from tensorloupe.system.errors import Error

FIELDS = 20_000_000
"""The limit of fields in a file. A packed list is one field."""
_WINDOW_BYTES = 16 * 1024
_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_ENDLESS = 2**63


class Field(NamedTuple):
    number: int
    start: int
    stop: int
    """The range of its payload, which in a cut-off file may reach past the end."""
    value: int = 0
    """If it is a varint, as an int64."""


class _Cut(Exception):
    pass


class Wire:
    def __init__(self, storage: Storage, format: str) -> None:
        self.storage = storage
        self._format = format
        self.needed = 0
        """The least size that the file should have, by the fields seen so far."""
        self._window = b""
        self._base = 0
        self._walked = 0

    def fields(self, message: Field | None = None) -> Iterator[Field]:
        """The fields of a message, or of the whole file, as far as the file goes."""
        at, stop = (message.start, message.stop) if message else (0, _ENDLESS)
        end = min(stop, self.storage.size)
        while at < end:
            try:
                field = self._field(at)
            except _Cut:
                self.needed = max(self.needed, self.storage.size + 1)
                return
            if field.stop > stop:
                raise self._malformed(at)
            self._walked += 1
            if self._walked > FIELDS:
                raise limits.past(self.storage.name, FIELDS, "protobuf fields")
            at = field.stop
            if at > self.needed:
                self.needed = at
            yield field

    def is_cut(self, field: Field) -> bool:
        return field.stop > self.storage.size

    def payload(self, field: Field) -> bytes:
        """Empty if the field is cut off."""
        _, start, stop, _ = field
        if self._base <= start and stop <= self._base + len(self._window):
            return self._window[start - self._base : stop - self._base]
        if self.is_cut(field):
            return b""
        limits.check(self.storage.name, stop - start, limits.HEADER_BYTES, "bytes in one field")
        return self.storage.read(start, stop - start)

    def text(self, field: Field) -> str:
        return self.payload(field).decode(errors="backslashreplace")

    def integers(self, field: Field) -> Iterator[int]:
        """One varint, or several that are packed."""
        at = field.start
        while at < field.stop and not self.is_cut(field):
            try:
                value, at = self._varint(at)
            except _Cut:
                raise self._malformed(at) from None
            yield _signed(value)

    def pair(self, message: Field) -> tuple[str, str]:
        """A key and its value, both text."""
        parts = {field.number: self.text(field) for field in self.fields(message)}
        return parts.get(1, ""), parts.get(2, "")

    def _field(self, at: int) -> Field:
        tag, start = self._varint(at)
        number, kind = tag >> 3, tag & 7
        if number and kind == _DELIMITED:
            length, start = self._varint(start)
            return Field(number, start, start + length)
        if number and kind == _VARINT:
            value, stop = self._varint(start)
            return Field(number, start, stop, _signed(value))
        if number and kind in _FIXED_BYTES:
            return Field(number, start, start + _FIXED_BYTES[kind])
        raise self._malformed(at)

    def _varint(self, at: int) -> tuple[int, int]:
        """Its value, and where it ends."""
        value = 0
        for shift in range(0, 70, 7):
            if not 0 <= at - self._base < len(self._window):
                if at >= self.storage.size:
                    raise _Cut
                self._window = self.storage.read(at, min(_WINDOW_BYTES, self.storage.size - at))
                self._base = at
            byte = self._window[at - self._base]
            at += 1
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value, at
        raise self._malformed(at)

    def _malformed(self, at: int) -> Error:
        return Error(
            f"{self.storage.name} is damaged: it is not valid {self._format} at byte {at:,}."
        )


class Message:
    """The fields of one message by number. One that is absent reads as empty, or as 0."""

    def __init__(self, wire: Wire, whole: Field | None = None) -> None:
        self.wire = wire
        self.is_cut = whole is not None and wire.is_cut(whole)
        self.fields: dict[int, list[Field]] = {}
        for field in wire.fields(whole):
            self.fields.setdefault(field.number, []).append(field)

    def __contains__(self, number: int) -> bool:
        return number in self.fields

    def last(self, number: int) -> Field:
        return self.fields[number][-1] if number in self.fields else Field(number, 0, 0)

    def text(self, number: int) -> str:
        return self.wire.text(self.last(number))

    def integer(self, number: int) -> int:
        return self.last(number).value

    def lengths(self, number: int) -> list[int]:
        """A short list of integers, such as a shape."""
        every = (n for field in self.fields.get(number, ()) for n in self.wire.integers(field))
        return list(islice(every, limits.RANK + 1))

    def child(self, number: int) -> "Message":
        return Message(self.wire, self.last(number))

    def children(self, number: int) -> Iterator["Message"]:
        return (Message(self.wire, field) for field in self.fields.get(number, ()))

    def mapping(self, number: int) -> dict[str, "Message"]:
        return {item.text(1): item.child(2) for item in self.children(number)}

    def packed(self, number: int) -> Storage:
        repeated = Repeated(self.wire)
        for field in self.fields.get(number, ()):
            repeated.add(field)
        return repeated.storage()


class Repeated:
    """The payloads of a repeated number field, end to end, which is its packed form.

    A field that is packed in the file stays there; any other is gathered in memory.
    """

    def __init__(self, wire: Wire) -> None:
        self._wire = wire
        self._first: Field | None = None
        self._joined = bytearray()

    def add(self, field: Field) -> None:
        if self._first is None and not self._joined:
            self._first = field
            return
        if self._first is not None:
            self._joined += self._wire.payload(self._first)
            self._first = None
        self._joined += self._wire.payload(field)

    def storage(self) -> Storage:
        file, first = self._wire.storage, self._first
        if first is None or self._wire.is_cut(first):
            return BytesStorage(file.name, self._joined)
        return PartStorage(file.name, file, first.start, first.stop - first.start)


def _signed(value: int) -> int:
    return (value + 2**63) % 2**64 - 2**63
