"""The storages that a checkpoint refers to by key, and tensors as views of them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tensorloupe.formats.common import limits
from tensorloupe.formats.common.contents import Contents
from tensorloupe.formats.pytorch.dtypes import FLOAT4_PAIR, encoding_of, storage_type, unreadable
from tensorloupe.storage.base import Storage
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.lazy import LazyArray, Unreadable
from tensorloupe.tensor.arrays.stores import ByteStore
from tensorloupe.tensor.arrays.strided import Strided
from tensorloupe.tensor.arrays.views import reshape
from tensorloupe.tensor.encodings import Encoding
from tensorloupe.tensor.regions import Shape, row_major_strides


class Reference(NamedTuple):
    """A storage, as a persistent id describes it. Lengths count items of its type."""

    key: str
    type_name: str
    length: int
    window: tuple[int, int] | None = None
    """The start and length of the part that is meant: before torch 0.4, storages had views."""

    @property
    def nbytes(self) -> int | None:
        encoding = encoding_of(self.type_name)
        return self.length * encoding.block_bytes if encoding else None


def is_reference(persistent_id: object) -> bool:
    return isinstance(persistent_id, tuple) and persistent_id[:1] == ("storage",)


def as_reference(persistent_id: Any) -> Reference:
    _, kind, key, _device, length, *view = persistent_id
    window = (view[0][1], view[0][2]) if view and view[0] is not None else None
    numbers = (length, *(window or ()))
    if not isinstance(key, str) or not all(type(n) is int and 0 <= n < 2**63 for n in numbers):
        raise ValueError
    return Reference(key, storage_type(kind.name), length, window)


@dataclass(slots=True)
class Storages:
    find: Callable[[str], Storage]
    contents: Contents
    swapped: bool = False
    cut: str = ""
    """Why a storage may be shorter than its tensors need, if that is known."""
    found: dict[str, Storage | Error] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)
    """The bytes that each storage should have, where the file says."""
    _token: object = field(default_factory=object)
    _stores: dict[tuple[str, str], ByteStore] = field(default_factory=dict)

    def view(
        self, key: str, type_name: str, offset: int, shape: Shape, strides: Shape
    ) -> LazyArray:
        source = self.contents.source
        if not all(type(n) is int and abs(n) < 2**63 for n in (offset, *strides)):
            raise TypeError
        encoding = encoding_of(type_name, swapped=self.swapped)
        if encoding is None:
            reason = f"{source} stores this tensor as {type_name!r}, which cannot be decoded."
            return unreadable(type_name, shape, reason)
        listed_shape = shape
        if type_name == FLOAT4_PAIR:
            # Torch counts pairs. We count values, as safetensors does, so the last axis doubles.
            listed_shape = (*shape[:-1], 2 * shape[-1]) if shape else (2,)
            offset, shape, strides = 2 * offset, (*shape, 2), (*(2 * n for n in strides), 1)

        store = self._store(key, encoding)
        if isinstance(store, Error):
            return self._lost(key, type_name, listed_shape, str(store))
        own_strides = None if strides == row_major_strides(shape) else strides
        array = Strided(store, shape, own_strides, offset)
        if not array.fits_its_store():
            reason = f"{source} is damaged: a tensor reaches outside storage {key!r}."
            return self._lost(key, type_name, listed_shape, self.cut or reason)
        if too_large := limits.unstored(source, array.size, store.count):
            return Unreadable(array.dtype, listed_shape, too_large, array.backing)
        return array if listed_shape is shape else reshape(array, listed_shape)

    def _store(self, key: str, encoding: Encoding) -> ByteStore | Error:
        if key not in self.found:
            try:
                self.found[key] = self.find(key)
            except limits.FATAL:
                raise
            except Error as error:
                self.found[key] = error
        storage = self.found[key]
        if isinstance(storage, Error):
            return storage
        if (key, encoding.name) not in self._stores:
            count = storage.size // encoding.block_bytes * encoding.block_values
            self._stores[key, encoding.name] = ByteStore(storage, 0, count, encoding)
        return self._stores[key, encoding.name]

    def _lost(self, key: str, type_name: str, shape: Shape, reason: str) -> Unreadable:
        self.contents.damage.append(reason)
        lost = unreadable(type_name, shape, reason)
        nbytes = self.sizes.get(key, lost.nbytes)
        backing = lost.backing._replace(nbytes=nbytes, key=(self._token, key))
        return Unreadable(lost.dtype, shape, reason, backing)
