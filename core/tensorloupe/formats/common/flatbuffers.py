"""FlatBuffers, walked over a storage with every offset checked. Fields go by their slots."""

import struct
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from tensorloupe.formats.common import limits
from tensorloupe.storage.base import Storage
from tensorloupe.system.errors import Error

READS = 50_000_000
"""The limit of fields that are read from a file, where many may point at the same table."""
_PAGE_BYTES = 16 * 1024
_LONGEST_LIST = 2**20


class Buffer:
    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self._page = lru_cache(256)(self._read_page)
        self._reads = 0

    def root(self) -> "Table":
        return Table(self, self.follow(0))

    def follow(self, at: int) -> int:
        return at + int(self.number("I", at))

    def number(self, code: str, at: int) -> Any:
        return struct.unpack(f"<{code}", self.read(at, struct.calcsize(code)))[0]

    def read(self, at: int, length: int) -> bytes:
        name = self.storage.name
        if at < 0 or at + length > self.storage.size:
            raise Error(f"{name} is cut off or damaged: a part of its graph lies outside it.")
        self._reads += 1 + length // 8
        limits.check(name, self._reads, READS, "fields")
        page, start = divmod(at, _PAGE_BYTES)
        if start + length > _PAGE_BYTES or not length:
            return self.storage.read(at, length)
        return self._page(page)[start : start + length]

    def _read_page(self, page: int) -> bytes:
        start = page * _PAGE_BYTES
        return self.storage.read(start, min(_PAGE_BYTES, self.storage.size - start))


class Table:
    """One that is absent is false, and all of its fields are empty or 0."""

    def __init__(self, buffer: Buffer, at: int | None) -> None:
        self.buffer, self._at = buffer, at
        self._slots = self._count = 0
        if at is not None:
            self._slots = at - buffer.number("i", at) + 4
            self._count = buffer.number("H", self._slots - 4) // 2 - 2

    def __bool__(self) -> bool:
        return self._at is not None

    def integer(self, slot: int, code: str = "I") -> int:
        at = self._field(slot)
        return 0 if at is None else int(self.buffer.number(code, at))

    def real(self, slot: int, code: str = "f") -> float:
        at = self._field(slot)
        return 0.0 if at is None else float(self.buffer.number(code, at))

    def table(self, slot: int) -> "Table":
        at = self._field(slot)
        return Table(self.buffer, None if at is None else self.buffer.follow(at))

    def vector(self, slot: int) -> tuple[int, int]:
        """Where its items start, and how many there are."""
        if (at := self._field(slot)) is None:
            return 0, 0
        start = self.buffer.follow(at)
        return start + 4, self.buffer.number("I", start)

    def text(self, slot: int) -> str:
        start, length = self.vector(slot)
        data = self.buffer.read(start, min(length, limits.NAME_LENGTH))
        return data.decode(errors="backslashreplace")

    def integers(self, slot: int, code: str = "i") -> list[int]:
        start, count = self.vector(slot)
        if count > _LONGEST_LIST:
            raise Error(f"{self.buffer.storage.name} is damaged: a list in its graph is too long.")
        data = self.buffer.read(start, count * struct.calcsize(code))
        return list(struct.unpack(f"<{count}{code}", data))

    def indices(self, slot: int) -> range:
        """Of a vector of tables, as far as the file goes."""
        start, count = self.vector(slot)
        return range(min(count, (self.buffer.storage.size - start) // 4 + 1))

    def item(self, slot: int, index: int) -> "Table":
        start, count = self.vector(slot)
        if not 0 <= index < count:
            name = self.buffer.storage.name
            raise Error(f"{name} is damaged: its graph names item {index:,} of {count:,}.")
        return Table(self.buffer, self.buffer.follow(start + 4 * index))

    def tables(self, slot: int) -> Iterator["Table"]:
        return (self.item(slot, index) for index in self.indices(slot))

    def _field(self, slot: int) -> int | None:
        if self._at is None or slot >= self._count:
            return None
        offset: int = self.buffer.number("H", self._slots + 2 * slot)
        return self._at + offset if offset else None
