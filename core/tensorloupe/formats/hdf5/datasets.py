"""HDF5 datasets as lazy arrays."""

from collections.abc import Iterator
from math import prod
from typing import Any

import h5py
import numpy as np

from tensorloupe.formats.common import limits
from tensorloupe.formats.common.ndarrays import FieldPath, fields_of
from tensorloupe.formats.hdf5.elsewhere import in_raw_files, virtual
from tensorloupe.formats.hdf5.files import File, Files
from tensorloupe.formats.hdf5.handle import H5PY_ERRORS, Handle
from tensorloupe.formats.hdf5.values import Dataset, Lost, Values
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.lazy import LazyArray, Unreadable
from tensorloupe.tensor.arrays.strided import stored
from tensorloupe.tensor.dtypes import BFLOAT16, UNKNOWN, Array, DType, is_numeric, native
from tensorloupe.tensor.encodings import plain
from tensorloupe.tensor.regions import Region, as_key


def arrays_of(
    files: Files, file: File, name: str, dataset: Any
) -> Iterator[tuple[FieldPath, LazyArray]]:
    """One array, or one for each field of a compound type."""
    handle, source = file.handle, file.handle.storage.name
    # A null dataset has a type but no shape.
    shape = (0,) if dataset.shape is None else limits.checked_shape(source, name, dataset.shape)
    try:
        dtype = dataset.dtype
    except (TypeError, ValueError):
        reason = f"{source} stores {name!r} in a type that numpy lacks."
        yield (), Unreadable(UNKNOWN, shape, reason)
        return
    limits.check(source, dtype.itemsize, limits.ITEM_BYTES, f"bytes in one value of {name!r}")
    obstacle = _obstacle(source, name, dataset)
    lost = handle.is_cut and _is_past_the_end(handle, dataset)
    for path, part, _, inner, _ in fields_of(dtype):
        full = limits.checked_shape(source, name, shape + inner)
        # Through `str`, to drop what h5py notes in a dtype about enums and strings.
        listed = np.dtype(object if h5py.check_string_dtype(part) else part.str)
        if listed == "V2" and _is_marked_bfloat16(dataset):
            listed = BFLOAT16
        if lost:
            reason = f"{source} is cut off before the end of {name!r}."
            yield path, Lost(native(listed), full, reason)
        elif obstacle:
            yield path, Unreadable(native(listed), full, obstacle)
        elif _is_elsewhere(dataset):
            yield path, _from_elsewhere(files, file, name, dataset, listed)
        elif part.hasobject and not h5py.check_string_dtype(part):
            reason = f"{source} stores ragged lists or references in {name!r}, not a tensor."
            yield path, Unreadable(UNKNOWN, full, reason)
        elif part is dtype and not listed.hasobject and (at := _plain_offset(handle, dataset)):
            yield path, stored(handle.storage, at, plain(listed), shape)
        else:
            yield (
                path,
                Values(handle.storage, _described(name, dataset), path, native(listed), full),
            )


def _is_elsewhere(dataset: Any) -> bool:
    settings = dataset.id.get_create_plist()
    return bool(settings.get_layout() == h5py.h5d.VIRTUAL or settings.get_external_count())


def _from_elsewhere(files: Files, file: File, name: str, dataset: Any, dtype: DType) -> LazyArray:
    def array_of(home: File, item: Any) -> LazyArray:
        return next(arrays_of(files, home, item.name, item))[1]

    try:
        if dataset.is_virtual:
            return virtual(files, file, name, dataset, array_of)
        return in_raw_files(files, file, name, dataset, dtype)
    except limits.FATAL:
        raise
    except Error as error:
        return Lost(native(dtype), dataset.shape, str(error))


def _is_past_the_end(handle: Handle, dataset: Any) -> bool:
    if not dataset.chunks:
        offset = dataset.id.get_offset()
        return bool(offset and offset + dataset.id.get_storage_size() > handle.storage.size)
    try:
        return bool(
            dataset.id.chunk_iter(lambda c: c.byte_offset + c.size > handle.storage.size or None)
        )
    except H5PY_ERRORS:
        return True


def _is_like_numpy(dataset: Any) -> bool:
    return bool(dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype, logical=True))


def _is_marked_bfloat16(dataset: Any) -> bool:
    """Keras writes bfloat16 as opaque bytes, and says so in an attribute."""
    mark = dataset.attrs.get("dtype")
    return isinstance(mark, str) and mark == "bfloat16"


def _obstacle(source: str, name: str, dataset: Any) -> str | None:
    """Why a dataset's values will not be read, if so."""
    settings = dataset.id.get_create_plist()
    if _is_elsewhere(dataset):
        if dataset.shape is None or not (is_numeric(dataset.dtype) and _is_like_numpy(dataset)):
            return f"{source} keeps {name!r} elsewhere, which is followed only for plain numbers."
        return None
    for number in range(settings.get_nfilters()):
        code, _, _, label = settings.get_filter(number)
        if not h5py.h5z.filter_avail(code):
            called = label.decode(errors="replace").split(";")[0] or code
            return (
                f"{source} compresses {name!r} with the filter {called!r}, "
                "which HDF5 needs a plugin for (see HDF5_PLUGIN_PATH)."
            )
    chunk = prod(dataset.chunks or ())
    if chunk * dataset.dtype.itemsize > limits.CHUNK_BYTES:
        return str(limits.past(source, limits.CHUNK_BYTES, f"bytes in one chunk of {name!r}"))
    if (count := prod(dataset.shape or ())) <= limits.UNSTORED_VALUES:
        return None
    if dataset.chunks:
        return limits.unstored(source, count, chunk * dataset.id.get_num_chunks())
    return limits.unstored(source, count, dataset.id.get_storage_size() // dataset.dtype.itemsize)


def _plain_offset(handle: Handle, dataset: Any) -> int | None:
    """Where the values start, if they lie end to end in the file just as numpy would hold them."""
    if dataset.shape is None or dataset.id.get_create_plist().get_layout() != h5py.h5d.CONTIGUOUS:
        return None
    size = dataset.id.get_storage_size()
    if not size or size != prod(dataset.shape) * dataset.dtype.itemsize:
        return None
    if not _is_like_numpy(dataset):
        return None
    offset: int | None = dataset.id.get_offset()
    return offset if offset and offset + size <= handle.storage.size else None


def _described(name: str, dataset: Any) -> Dataset:
    path, number = h5py.h5i.get_name(dataset.id), h5py.h5g.get_objinfo(dataset.id).objno
    rank = len(dataset.shape or ())
    return Dataset(name, path, number, rank, dataset.chunks, dataset.dtype.itemsize)


def read_region(handle: Handle, dataset: Dataset, field: FieldPath, region: Region) -> Array:
    with handle.reporting(dataset.name):
        item = handle.dataset(dataset.path)
        if field:
            item = item.fields([field[0]])
        values: Array = np.asarray(item[as_key(region[: dataset.rank])])
        for name in field:
            values = values[name]
    values = values[(slice(None),) * dataset.rank + as_key(region[dataset.rank :])]
    if values.dtype.hasobject or h5py.check_string_dtype(values.dtype):
        texts = [decoded(item) for item in values.reshape(-1).tolist()]
        return np.array(texts, object).reshape(values.shape)
    return values.view(values.dtype.str)  # Without h5py's notes, which the parent cannot load.


def decoded(text: bytes | str) -> str:
    """HDF5's text is ASCII or UTF-8. Other bytes are spelled out."""
    data = text.encode(errors="surrogateescape") if isinstance(text, str) else text
    return data.decode(errors="backslashreplace")
