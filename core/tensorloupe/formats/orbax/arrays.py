"""The zarr arrays of a key-value store, as lazy arrays."""

from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np

from tensorloupe.formats.common import limits
from tensorloupe.formats.orbax.keys import Keys
from tensorloupe.formats.orbax.library import tensorstore_for, translated
from tensorloupe.storage.files import FileStorage
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.lazy import LazyArray, Unreadable
from tensorloupe.tensor.dtypes import UNKNOWN, Array, DType, is_numeric
from tensorloupe.tensor.regions import Region, Shape, as_key
from tensorloupe.tensor.text import counted

_DRIVERS = {".zarray": "zarr", "zarr.json": "zarr3"}
_DESCRIPTION_BYTES = 2**20


class ZarrArray(LazyArray):
    __slots__ = ("_grain", "_label", "_marker", "_store")

    def __init__(self, label: str, store: Any, marker: FileStorage) -> None:
        super().__init__(np.dtype(store.dtype.numpy_dtype), tuple(store.shape))
        self._label = label
        self._store = store
        self._marker = marker
        self._grain: Shape = tuple(store.chunk_layout.read_chunk.shape or ())

    @property
    def grain(self) -> Shape | None:
        pieces = zip(self._grain, self.shape, strict=True)
        return tuple(max(min(piece, length), 1) for piece, length in pieces) or None

    def read(self, region: Region, buffer: Array | None = None) -> Array:
        try:
            with translated(self._label):
                values: Array = self._store[as_key(region)].read().result()
        finally:
            # tensorstore goes by paths, and would mix in a checkpoint that took this one's place.
            self._marker.read(0, 0)
            self._marker.check_unchanged()
        return values


def arrays_in(
    source: str, keys: Keys, marker: FileStorage, *, dense: bool
) -> Iterator[tuple[str, LazyArray, str]]:
    """Each array with its name, and what is missing of it.

    `dense` says that every chunk was written, so that an absent one does not stand for zeros.
    """
    drivers = {}
    for key in keys.sizes:
        name, _, file = key.rpartition("/")
        if file in _DRIVERS:
            drivers[name] = file
    limits.check(source, len(drivers), limits.TENSORS, "tensors")
    chunks: dict[str, list[str]] = {name: [] for name in drivers}
    for key in keys.sizes:
        name, _, file = key.rpartition("/")
        while name and name not in chunks:
            name = name.rpartition("/")[0]
        if name in chunks and file not in _DRIVERS and not file.startswith("."):
            chunks[name].append(key)

    ts = tensorstore_for(source)
    for name, file in drivers.items():
        label = f"{name!r} in {source}"
        description = f"{name}/{file}" if name else file
        limits.check(label, keys.sizes[description], _DESCRIPTION_BYTES, "bytes of description")
        spec = {"driver": _DRIVERS[file], "fill_missing_data_reads": not dense}
        try:
            with translated(label):
                store = ts.open(
                    spec | {"recheck_cached_data": False},
                    kvstore=keys.store / f"{name}/" if name else keys.store,
                    context=keys.context,
                    read=True,
                ).result()
        except Error as error:
            yield name, unknown(str(error)), str(error).removesuffix(".")
            continue
        shape = limits.checked_shape(source, name, store.shape)
        dtype: DType = np.dtype(store.dtype.numpy_dtype)
        fault = next((keys.lost[key] for key in chunks[name] if key in keys.lost), "")
        fault = fault or (_absent(label, store, len(chunks[name])) if dense else "")
        if reason := (fault and f"{fault}.") or _refusal(label, store, len(chunks[name])):
            yield name, Unreadable(dtype, shape, reason), fault
        else:
            yield name, ZarrArray(label, store, marker), ""


def unknown(reason: str) -> Unreadable:
    """An array of which not even the dtype and shape are left."""
    return Unreadable(UNKNOWN, (), reason)


def _absent(label: str, store: Any, present: int) -> str:
    piece = store.chunk_layout.write_chunk.shape or ()
    needed = prod(-(-length // step) for length, step in zip(store.shape, piece, strict=True))
    if present >= needed:
        return ""
    size = (needed - present) * prod(piece) * store.dtype.numpy_dtype.itemsize
    return (
        f"{label} lacks {needed - present:,} of its {counted(needed, 'chunk')}, "
        f"or {counted(size, 'byte')} of values"
    )


def _refusal(label: str, store: Any, present: int) -> str | None:
    dtype, layout = store.dtype.numpy_dtype, store.chunk_layout
    if not is_numeric(dtype):
        return f"{label} has the type {store.dtype.name}, which Orbax does not write."
    if prod(layout.read_chunk.shape or ()) * dtype.itemsize > limits.CHUNK_BYTES:
        return str(limits.past(label, limits.CHUNK_BYTES, "bytes in one chunk"))
    return limits.unstored(label, prod(store.shape), present * prod(layout.write_chunk.shape or ()))
