"""A checkpoint: an index, and the shards of data that it points into."""

import re
from collections import Counter
from dataclasses import replace
from itertools import islice
from math import prod

import numpy as np

from tensorloupe.formats.common import limits
from tensorloupe.formats.common.constants import Constants
from tensorloupe.formats.common.contents import Contents, surviving
from tensorloupe.formats.common.elements import encoding_named
from tensorloupe.formats.common.external import Lost
from tensorloupe.formats.common.folder import Folder
from tensorloupe.formats.common.mosaic import Mosaic, tile_of
from tensorloupe.formats.common.protobuf import Field, Message, Wire
from tensorloupe.formats.tensorflow.table import SortedTable, slice_key
from tensorloupe.storage.base import PartStorage, Storage
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.lazy import LazyArray, Unreadable
from tensorloupe.tensor.arrays.memory import InMemory
from tensorloupe.tensor.regions import Shape
from tensorloupe.tensor.snapshot import Trait

_TYPES = {
    1: "float32",
    2: "float64",
    3: "int32",
    4: "uint8",
    5: "int16",
    6: "int8",
    8: "complex64",
    9: "int64",
    10: "bool",
    11: "int8",
    12: "uint8",
    13: "int32",
    14: "bfloat16",
    15: "int16",
    16: "uint16",
    17: "uint16",
    18: "complex128",
    19: "float16",
    22: "uint32",
    23: "uint64",
    24: "float8_e5m2",
    25: "float8_e4m3fn",
}
_STRING = 7
_OBJECT_GRAPH = b"_CHECKPOINTABLE_OBJECT_GRAPH"
_VALUE = "/.ATTRIBUTES/VARIABLE_VALUE"
_NUMBERED = re.compile(r"\w*(variables|weights)/[0-9]+")
"""Keras exports its variables as one list."""
_THROUGH_OPTIMIZER = re.compile(r"^(.*/)?optimizer/_(?=trainable_variables/)")
"""A variable goes by the shortest path to it, which for a model's may be its optimizer's."""
_FORMAT = "TensorFlow checkpoint"


def read(storage: Storage, folder: Folder, home: str = "") -> Contents:
    """`home` is the way from the folder to the index."""
    prefix = home + folder.name_of(storage).rpartition("/")[2].removesuffix(".index")
    return _Bundle(storage, folder, prefix).read()


class _Bundle:
    def __init__(self, storage: Storage, folder: Folder, prefix: str) -> None:
        self._constants = Constants(storage, folder, _FORMAT)
        self._wire, self._prefix, self._source = Wire(storage, _FORMAT), prefix, storage.name
        self._items: dict[bytes, Field] = {}
        with surviving(self._constants.damage):
            for key, value in SortedTable(storage).items():
                self._items[key] = value
                limits.check(storage.name, len(self._items), limits.TENSORS, "tensors")
        header = Message(self._wire, self._items.pop(b"", Field(0, 0, 0)))
        if header.integer(2):
            raise Error(f"{storage.name} was written on a big-endian machine, and is not read.")
        self._shards = header.integer(1)

    def read(self) -> Contents:
        constants, contents, variables = self._constants, self._constants.contents, {}
        contents.traits = Trait.NONE
        contents.describe("shards", self._shards)
        if graph := self._items.pop(_OBJECT_GRAPH, None):
            with surviving(constants.damage):
                variables = self._variables(Message(self._wire, graph))
        counts = Counter(variables.values())
        for key, value in self._items.items():
            if not key.startswith(b"\0"):
                with surviving(constants.damage):
                    name = key.decode(errors="backslashreplace")
                    array = self._tensor(key, name, Message(self._wire, value))
                    own, short = variables.get(name), name.removesuffix(_VALUE)
                    short = _THROUGH_OPTIMIZER.sub("", short)
                    if own and counts[own] == 1 and _NUMBERED.fullmatch(short):
                        constants.add(own, array, f"stored as {name.removesuffix(_VALUE)}")
                    else:
                        constants.add(short, array, f"variable {own}" if own else "")
        constants.finish()
        # These are variables, of which no graph says how they are used.
        contents.entries = {name: replace(e, steps=()) for name, e in contents.entries.items()}
        return contents

    def _tensor(self, key: bytes, name: str, entry: Message) -> LazyArray:
        shape = self._shape(name, entry)
        if 7 not in entry:
            return self._whole(name, entry, shape)
        tiles, lack = [], f"{self._source} is damaged: it lacks a part of {name!r}."
        for part in entry.children(7):
            axes = islice(part.children(1), limits.RANK)
            extents = [(each.integer(1), each.integer(2) if 2 in each else -1) for each in axes]
            if (found := self._items.get(slice_key(key, extents))) is None:
                raise Error(lack)
            own = Message(self._wire, found)
            array = self._whole(name, own, self._shape(name, own))
            if isinstance(array, Unreadable):
                return Unreadable(array.dtype, shape, array.reason)
            tiles.append(tile_of(tuple(max(start, 0) for start, _ in extents), array))
        dtypes = {tile.open().dtype for tile in tiles}
        is_whole = sum(prod(tile.shape) for tile in tiles) == prod(shape)
        if len(dtypes) > 1 or not is_whole or not all(tile.lies_in(shape) for tile in tiles):
            raise Error(lack)
        return Mosaic(dtypes.pop(), shape, tiles, lack)

    def _shape(self, name: str, entry: Message) -> Shape:
        lengths = [dimension.integer(1) for dimension in entry.child(2).children(2)]
        return limits.checked_shape(self._source, name, lengths)

    def _file(self, entry: Message) -> str:
        return f"{self._prefix}.data-{entry.integer(3):05}-of-{self._shards:05}"

    def _whole(self, name: str, entry: Message, shape: Shape) -> LazyArray:
        if entry.integer(1) == _STRING:
            try:
                parts = self._strings(name, entry, prod(shape))
            except Lost as lost:
                return Unreadable(np.dtype(object), shape, str(lost))
            texts = [part.read(0, part.size).decode(errors="backslashreplace") for part in parts]
            return InMemory(np.array(texts, object).reshape(shape))
        encoding = encoding_named(_TYPES.get(entry.integer(1), ""))
        place = self._file(entry), entry.integer(4), entry.integer(5)
        return self._constants.array(name, encoding, shape, *place)

    def _strings(self, name: str, entry: Message, count: int) -> list[Storage]:
        """Their lengths come first, then a checksum of those, then their bytes."""
        start, size = max(entry.integer(4), 0), max(entry.integer(5), 0)
        holder = self._constants.external.holder(name, self._file(entry), start + size)
        limits.check(self._source, size, limits.HEADER_BYTES, f"bytes of text in {name!r}")
        numbers = Wire(holder, _FORMAT).integers(Field(0, start, start + size))
        lengths = list(islice(numbers, min(count, size)))
        at = start + size - sum(lengths)
        if len(lengths) != count or at < start or min(lengths, default=0) < 0:
            raise Error(f"{holder.name} is damaged: the text of {name!r} does not fit its shape.")
        parts: list[Storage] = []
        for length in lengths:
            parts.append(PartStorage(holder.name, holder, at, length))
            at += length
        return parts

    def _variables(self, entry: Message) -> dict[str, str]:
        """What the program called each, by its key. A key is a path through Python's objects."""
        try:
            (graph,) = self._strings(_OBJECT_GRAPH.decode(), entry, 1)
        except Lost:
            return {}
        nodes = Message(Wire(graph, _FORMAT)).children(1)
        return {each.text(3): each.text(2) for node in nodes for each in node.children(2)}
