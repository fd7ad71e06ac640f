"""From a TensorProto, a SparseTensorProto or a list in an attribute to a lazy array."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from math import prod

import numpy as np

from tensorloupe.formats.common import limits
from tensorloupe.formats.common.elements import bytes_for, laid_over
from tensorloupe.formats.common.external import ExternalData, Lost
from tensorloupe.formats.common.folder import Folder
from tensorloupe.formats.common.protobuf import Field, Repeated, Wire
from tensorloupe.formats.common.varints import LONGEST, Varints, count_varints
from tensorloupe.formats.onnx import types
from tensorloupe.formats.onnx.sparse import dense
from tensorloupe.storage.base import BytesStorage, Storage
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.lazy import Backing, LazyArray, Unreadable
from tensorloupe.tensor.arrays.memory import InMemory
from tensorloupe.tensor.dtypes import UNKNOWN
from tensorloupe.tensor.regions import Shape
from tensorloupe.tensor.snapshot import Entry

_DIMS, _DATA_TYPE, _STRINGS, _NAME, _RAW, _EXTERNAL, _LOCATION = 1, 2, 6, 8, 9, 13, 14
_FLOATS, _INT32S, _INT64S, _DOUBLES, _UINT64S = 4, 5, 7, 10, 11
_FIELD_OF = {
    "float32": _FLOATS,
    "complex64": _FLOATS,
    "float64": _DOUBLES,
    "complex128": _DOUBLES,
    "int64": _INT64S,
    "uint32": _UINT64S,
    "uint64": _UINT64S,
}


@dataclass(slots=True)
class _Proto:
    name: str = ""
    code: int = 0
    dims: list[int] = field(default_factory=list)
    raw: Field | None = None
    numbers: dict[int, Repeated] = field(default_factory=dict)
    strings: list[str] = field(default_factory=list)
    external: dict[str, str] = field(default_factory=dict)
    is_external: bool = False


class Tensors:
    """Makes a model's tensors, and keeps account of those that cannot be read."""

    def __init__(self, wire: Wire, folder: Folder) -> None:
        self._wire = wire
        self._source = wire.storage.name
        self.external = ExternalData(wire.storage, folder)
        self.faults: list[str] = []

    def dense(self, message: Field, name: str = "") -> tuple[str, Entry]:
        """The tensor, under `name` or else under its own."""
        proto = self._parse(message)
        name = proto.name = name or proto.name
        shape = limits.checked_shape(self._source, name, proto.dims)
        dtype = types.dtype_of(proto.code)
        reason = f"{self._source} stores this tensor as type {proto.code}, which is not known."
        if self._wire.is_cut(message):
            reason = f"{self._source} is cut off before the end of {name!r}."
        elif dtype is not None:
            try:
                return name, self._entry(proto, shape)
            except Lost as error:
                reason = str(error)
            except Error as error:
                reason = str(error)
                self.faults.append(reason)
        backing = None
        if dtype is not None and proto.code != types.STRING:
            encoding = types.encoding_of(proto.code, raw=True)
            backing = Backing(encoding.name, encoding.bits, bytes_for(encoding, shape))
        array = Unreadable(UNKNOWN if dtype is None else dtype, shape, reason, backing)
        return name, Entry(array, self._source)

    def sparse(self, message: Field, name: str = "") -> tuple[str, Entry]:
        dims: list[int] = []
        parts = {}
        for item in self._wire.fields(message):
            if item.number == 3:
                self._add_dims(dims, item)
            elif item.number in (1, 2):
                parts[item.number] = item
        empty = Field(0, 0, 0)
        name, entry = self.dense(parts.get(1, empty), name)
        values, indices = entry.array, self.dense(parts.get(2, empty), name)[1].array
        shape = limits.checked_shape(self._source, name, dims)
        reasons = [part.reason for part in (values, indices) if isinstance(part, Unreadable)]
        if self._wire.is_cut(message):
            reasons.insert(0, f"{self._source} is cut off before the end of {name!r}.")
        if not reasons:
            try:
                return name, Entry(dense(self._source, name, values, indices, shape), entry.file)
            except Error as error:
                reasons.append(str(error))
                self.faults.append(str(error))
        return name, Entry(Unreadable(values.dtype, shape, reasons[0]), entry.file)

    def numbers(self, name: str, code: int, packed: Storage, *, scalar: bool) -> Entry:
        """The floats or integers of an attribute."""
        count = packed.size // 4 if code == types.FLOAT else count_varints(packed)
        if scalar and not count:  # Some writers leave out a zero.
            packed = BytesStorage(packed.name, bytes(4 if code == types.FLOAT else 1))
        return Entry(self._typed(name, code, packed, () if scalar else (count,)), self._source)

    def strings(self, name: str, strings: Sequence[str], shape: Shape) -> Entry:
        if len(strings) != prod(shape):
            raise self._misfit(name)
        return Entry(InMemory(np.array(strings, object).reshape(shape)), self._source)

    def _parse(self, message: Field) -> _Proto:
        wire, proto = self._wire, _Proto()
        for item in wire.fields(message):
            number = item.number
            if number == _DIMS:
                self._add_dims(proto.dims, item)
            elif number == _DATA_TYPE:
                proto.code = item.value
            elif number == _NAME:
                proto.name = wire.text(item)
            elif number == _RAW:
                proto.raw = item
            elif number in (_FLOATS, _INT32S, _INT64S, _DOUBLES, _UINT64S):
                proto.numbers.setdefault(number, Repeated(wire)).add(item)
            elif number == _STRINGS:
                proto.strings.append(wire.text(item))
            elif number == _EXTERNAL:
                proto.external.update([wire.pair(item)])
            elif number == _LOCATION:
                proto.is_external = item.value == 1
        return proto

    def _add_dims(self, dims: list[int], item: Field) -> None:
        dims += islice(self._wire.integers(item), limits.RANK + 1)
        limits.check(self._source, len(dims), limits.RANK, "axes in a tensor")

    def _entry(self, proto: _Proto, shape: Shape) -> Entry:
        name, code, raw = proto.name, proto.code, proto.raw
        if code == types.STRING:
            return self.strings(name, proto.strings, shape)
        encoding = types.encoding_of(code, raw=True)
        nbytes = bytes_for(encoding, shape)
        if proto.is_external and nbytes:
            storage, offset = self.external.locate(name, proto.external, nbytes)
            return Entry(laid_over(storage, offset, encoding, shape), storage.name)
        if raw is not None and raw.stop > raw.start:
            if raw.stop - raw.start != nbytes:
                raise self._misfit(name)
            return Entry(laid_over(self._wire.storage, raw.start, encoding, shape), self._source)
        numbers = proto.numbers.get(_FIELD_OF.get(encoding.name, _INT32S), Repeated(self._wire))
        return Entry(self._typed(name, code, numbers.storage(), shape), self._source)

    def _typed(self, name: str, code: int, packed: Storage, shape: Shape) -> LazyArray:
        encoding = types.encoding_of(code, raw=False)
        nbytes = bytes_for(encoding, shape)
        if _FIELD_OF.get(encoding.name) not in (_FLOATS, _DOUBLES):
            count = nbytes // encoding.block_bytes
            if not count <= packed.size <= LONGEST * count:
                raise self._misfit(name)
            packed = Varints(packed, count, encoding.block_bytes, name)
        if packed.size != nbytes:
            raise self._misfit(name)
        return laid_over(packed, 0, encoding, shape)

    def _misfit(self, name: str) -> Error:
        return Error(f"{self._source} is damaged: the values of {name!r} do not fit its shape.")
