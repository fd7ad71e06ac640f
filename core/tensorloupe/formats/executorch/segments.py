"""Where a program's data lies: after its flatbuffer, or in `.ptd` files beside it."""

from functools import cached_property
from typing import NamedTuple

from tensorloupe.formats.common.constants import Constants
from tensorloupe.formats.common.contents import surviving
from tensorloupe.formats.common.elements import encoding_named
from tensorloupe.formats.common.flatbuffers import Buffer, Table
from tensorloupe.formats.common.folder import Folder
from tensorloupe.storage.base import Storage
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.arrays.views import transpose
from tensorloupe.tensor.text import listed

_TYPES = {
    **dict(
        enumerate(("uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"))
    ),
    11: "bool",
    12: "int8",
    13: "uint8",
    14: "int32",
    15: "bfloat16",
    22: "uint16",
    23: "float8_e5m2",
    24: "float8_e4m3fn",
    25: "float8_e5m2fnuz",
    26: "float8_e4m3fnuz",
    27: "uint16",
    28: "uint32",
    29: "uint64",
}


class Place(NamedTuple):
    holder: Storage | str
    offset: int
    size: int | None = None


class Segments:
    """Of one file, which is a program or holds only data."""

    def __init__(self, storage: Storage, damage: list[str]) -> None:
        buffer, self.damage = Buffer(storage), damage
        self.storage, self.root = storage, buffer.root()
        self.is_program = buffer.read(4, 2) == b"ET"
        header = buffer.read(8, 4)
        self._base = buffer.number("Q", 24 if header == b"eh00" else 32 if header == b"FH01" else 0)

    def place(self, index: int) -> tuple[int, int]:
        segment = self.root.item(4 if self.is_program else 1, index)
        return self._base + segment.integer(0, "Q"), segment.integer(1, "Q")

    @cached_property
    def named(self) -> dict[str, Table]:
        """As far as the list can be read."""
        found = {}
        with surviving(self.damage):
            for each in self.root.tables(7 if self.is_program else 2):
                found[each.text(0)] = each
        return found

    def place_of(self, key: str) -> Place:
        return Place(self.storage, *self.place(self.named[key].integer(1)))


class NamedData:
    """A program names no file for the data that it does not hold, but only its keys."""

    def __init__(self, own: Segments, folder: Folder) -> None:
        self._own, self._folder = own, folder
        self._usual = folder.name_of(own.storage).removesuffix(".pte") + ".ptd"
        self._files: dict[str, Segments] = {}

    def find(self, key: str) -> Place:
        if key in self._own.named:
            return self._own.place_of(key)
        holders = [file for file in self._candidates if key in self._open(file).named]
        if len(holders) > 1:
            raise Error(
                f"{self._own.storage.name} keeps {key!r} in another file, which may be any of "
                f"{listed(holders, 3)}; call the right one {self._usual}."
            )
        if not holders:
            if self._usual in self._candidates:
                raise Error(f"{self._open(self._usual).storage.name} lacks {key!r}.")
            return Place(self._usual, 0)
        return self._open(holders[0]).place_of(key)

    @cached_property
    def _candidates(self) -> list[str]:
        folder = self._folder
        if folder.has(self._usual):
            return [self._usual]
        return [file for file in folder.files() if file.endswith(".ptd")] if folder.lists else []

    def _open(self, file: str) -> Segments:
        if file not in self._files:
            self._files[file] = Segments(
                self._folder.open_part(file, self._own.storage), self._own.damage
            )
        return self._files[file]


def laid_out(
    constants: Constants, name: str, code: int, shape: list[int], order: list[int], place: Place
) -> LazyArray:
    """`order` lists the axes from the slowest in storage to the fastest."""
    order = order or list(range(len(shape)))
    if sorted(order) != list(range(len(shape))):
        raise Error(f"{constants.contents.source} is damaged: the axes of {name!r} do not fit it.")
    encoding = encoding_named(_TYPES.get(code, ""))
    array = constants.array(name, encoding, [shape[axis] for axis in order], *place)
    if order == sorted(order):
        return array
    return transpose(array, [order.index(axis) for axis in range(len(order))])
