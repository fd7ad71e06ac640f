"""Datasets whose values lie elsewhere: in raw files, or in other datasets."""

from collections.abc import Callable
from math import prod
from typing import Any

import h5py
import numpy as np

from tensorloupe.formats.common import limits
from tensorloupe.formats.common.mosaic import Mosaic, tile_of
from tensorloupe.formats.hdf5.files import File, Files
from tensorloupe.storage.base import JoinedStorage, PartStorage, Storage
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.derived import cast
from tensorloupe.tensor.arrays.lazy import LazyArray, Unreadable
from tensorloupe.tensor.arrays.strided import stored
from tensorloupe.tensor.arrays.views import reshape, select
from tensorloupe.tensor.dtypes import DType, is_numeric, native
from tensorloupe.tensor.encodings import plain
from tensorloupe.tensor.regions import Region, Shape, as_key, extent, whole


def in_raw_files(files: Files, file: File, name: str, dataset: Any, dtype: DType) -> LazyArray:
    """Raises `Error` if a file is missing, cut off or out of reach."""
    source, left = file.handle.storage.name, prod(dataset.shape) * dtype.itemsize
    parts: list[Storage] = []
    for path, offset, size in dataset.external:
        if length := min(size, left):
            raw = files.storage(file, path)
            if (missing := offset + length - raw.size) > 0 or offset < 0:
                raise Error(f"{raw.name} is cut off: {missing:,} bytes of {name!r} are missing.")
            parts.append(PartStorage(raw.name, raw, offset, length))
            left -= length
    if left:
        raise Error(f"{source} is damaged: the files of {name!r} lack {left:,} bytes.")
    return stored(JoinedStorage(source, parts), 0, plain(dtype), dataset.shape)


def virtual(
    files: Files, file: File, name: str, dataset: Any, array_of: Callable[[File, Any], LazyArray]
) -> LazyArray:
    """Raises `Error` if a source is missing, where HDF5 would quietly give the fill value."""
    source, dtype = file.handle.storage.name, native(np.dtype(dataset.dtype.str))
    reason = f"{source} maps the virtual dataset {name!r} in a way that cannot be followed."
    unsupported = Unreadable(dtype, dataset.shape, reason)
    tiles = []
    for mapping in dataset.virtual_sources():
        place = _region(mapping.vspace, dataset.shape)
        if place is None or any(len(span) > 1 and span.step > 1 for span in place):
            return unsupported
        home, item = files.find(file, mapping.file_name, mapping.dset_name)
        if not isinstance(item, h5py.Dataset) or item.is_virtual or not is_numeric(item.dtype):
            return unsupported
        array = array_of(home, item)
        if isinstance(array, Unreadable):
            raise Error(array.reason)
        taken, shape = _region(mapping.src_space, array.shape), extent(place)
        if taken is None or prod(extent(taken)) != prod(shape):
            return unsupported
        if not np.can_cast(array.dtype, dtype):  # HDF5 clamps where numpy wraps.
            return unsupported
        part = cast(reshape(select(array, as_key(taken)), shape), dtype)
        tiles.append(tile_of(tuple(span.start for span in place), part))
    if vast := limits.unstored(source, prod(dataset.shape), sum(prod(t.shape) for t in tiles)):
        return Unreadable(dtype, dataset.shape, vast)
    return Mosaic(dtype, dataset.shape, tiles, np.asarray(dataset.fillvalue, dtype))


def _region(space: Any, shape: Shape) -> Region | None:
    """What a dataspace selects, if that is one range on each axis."""
    kind = space.get_select_type()
    if kind == h5py.h5s.SEL_ALL:
        return whole(shape)
    if kind != h5py.h5s.SEL_HYPERSLABS or not space.is_regular_hyperslab():
        return None
    region = []
    for start, step, count, block in zip(*space.get_regular_hyperslab(), strict=True):
        if count == 1 or step == block:
            region.append(range(start, start + count * block))
        elif block == 1 and step:
            region.append(range(start, start + count * step, step))
        else:
            return None
    if len(region) != len(shape):
        return None
    inside = all(span and span[-1] < n for span, n in zip(region, shape, strict=True))
    return tuple(region) if inside else None
