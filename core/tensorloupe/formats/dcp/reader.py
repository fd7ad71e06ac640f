"""A distributed checkpoint as whole tensors. A chunk's zip is opened when it is first read."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache, partial
from math import prod

from tensorloupe.formats.common.contents import Contents, joined, surviving
from tensorloupe.formats.common.folder import Folder
from tensorloupe.formats.common.mosaic import Mosaic, Tile
from tensorloupe.formats.dcp.parts import Parts
from tensorloupe.formats.dcp.plan import Place, Plan, Sharded, add_to_plan
from tensorloupe.storage.base import Storage
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.lazy import LazyArray, Unreadable
from tensorloupe.tensor.dtypes import UNKNOWN, DType, as_dtype
from tensorloupe.tensor.pieces import Piece
from tensorloupe.tensor.regions import Shape
from tensorloupe.tensor.snapshot import Entry, Trait
from tensorloupe.tensor.text import counted

_METADATA = ".metadata"
_EXTENSION = "through an extension, such as zstd compression, which cannot be undone"
_sharding = lru_cache(maxsize=64)(json.loads)


class _WrongChunk(Error):
    pass


def read_folder(folder: Folder) -> Contents:
    if folder.has(_METADATA):
        return _read([folder.open(_METADATA)], folder)
    if by_rank := [file for file in folder.files() if re.fullmatch(r"__\d+\.metadata", file)]:
        return _read([folder.open(file) for file in by_rank], folder)
    raise Error(
        f"{folder.name} is a distributed checkpoint that is missing its .metadata file; "
        "saving did not finish, or a copy left hidden files out."
    )


def read(storage: Storage, folder: Folder) -> Contents:
    return _read([storage], folder)


def _read(storages: list[Storage], folder: Folder) -> Contents:
    plan = Plan()
    for storage in storages:
        add_to_plan(plan, storage)
    contents = Contents(storages[0].name, "PyTorch distributed", Trait.JOINED | Trait.ZIPPED)
    parts = Parts(folder, plan.places.values())
    for name, item in plan.items.items():
        if item is None:
            _add_value(contents, parts, name, plan.places.get((name, None)))
        else:
            array = _tensor(contents, plan, parts, name, item)
            pieces = tuple(_pieces(plan, name, item))
            contents.add_entry(name, Entry(array, contents.source, pieces=pieces))
    contents.sum_up_damage()
    contents.damage[:0] = parts.damage()
    return contents


def _pieces(plan: Plan, name: str, item: Sharded) -> Iterator[Piece]:
    for start, lengths in item.chunks.items():
        place = plan.places.get((name, start))
        rank = place and re.match(r"__([0-9]{1,9})_", place.file)
        if rank and len(start) == len(lengths) == len(item.shape):
            yield Piece(f"rank {rank[1]}", start, lengths)


def _add_value(contents: Contents, parts: Parts, name: str, place: Place | None) -> None:
    if place is None or place.transformed:
        contents.describe(name, "(cannot be read)")
        return
    try:
        parts.storage(place)
    except Error:  # The file's own sentence tells of it.
        contents.describe(name, "(lost)")
        return
    with surviving(contents.damage):
        _add_saved(contents, name, parts.value(place))


def _add_saved(contents: Contents, name: str, inner: Contents) -> None:
    for key, value in inner.metadata.items():
        lone = key == "value" and len(inner.metadata) == 1
        contents.describe(name if lone else joined(name, key), value)
    for key, entry in inner.entries.items():
        lone = key == "tensor" and len(inner.entries) == 1
        contents.add_entry(name if lone else joined(name, key), entry)
    contents.findings += [f for f in inner.findings if f not in contents.findings]
    contents.damage += inner.damage


def _tensor(contents: Contents, plan: Plan, parts: Parts, name: str, item: Sharded) -> LazyArray:
    source, shape = contents.source, item.shape
    dtype = _dtype(item.type_name)
    if dtype is None:
        reason = f"{source} stores this tensor as {item.type_name!r}, which cannot be decoded."
        return Unreadable(UNKNOWN, shape, reason)
    gap = f"{source} is incomplete: its chunks do not make up all of {name!r}."
    tiles = []
    for start, lengths in item.chunks.items():
        if (place := plan.places.get((name, start))) is None:
            continue
        if place.transformed:
            return Unreadable(dtype, shape, f"{source} stores this tensor {_EXTENSION}.")
        # A zip is longer than the values in it.
        bundled = place.length == prod(lengths) * dtype.itemsize
        opener = partial(_chunk, parts, place, name if bundled else None, start, lengths, dtype)
        tile = Tile(start, lengths, cache(opener))
        try:
            if bundled:
                tile.open()
            else:
                parts.storage(place)
        except Error as error:
            if isinstance(error, _WrongChunk):
                contents.damage.append(str(error))
            return Unreadable(dtype, shape, str(error))
        if tile.lies_in(shape):
            tiles.append(tile)
    if (lacking := prod(shape) - sum(prod(tile.shape) for tile in tiles)) > 0:
        contents.damage.append(f"{gap[:-1]}; it lacks {counted(lacking * dtype.itemsize, 'byte')}.")
        return Unreadable(dtype, shape, gap)
    return Mosaic(dtype, shape, tiles, gap)


def _dtype(type_name: str) -> DType | None:
    # numpy would take far more than a type's name.
    if re.fullmatch(r"bool|(u?int|b?float|complex)\d+(_e\dm\d[a-z]*)?", type_name):
        with suppress(Error):
            return as_dtype(type_name)
    return None


def _chunk(
    parts: Parts, place: Place, name: str | None, start: Shape, shape: Shape, dtype: DType
) -> LazyArray:
    """The tensor of that name in a safetensors file or, without a name, the one in a zip."""
    contents = parts.zipped(place) if name is None else parts.bundle(place)
    entry = contents.entries.get("tensor" if name is None else name)
    if entry is not None and isinstance(entry.array, Unreadable):
        raise Error(entry.array.reason)
    if (
        entry is None
        or (entry.array.dtype, entry.array.shape) != (dtype, shape)
        or (name is not None and _saved_start(contents, name) not in (None, start))
    ):
        raise _WrongChunk(f"{contents.source} is damaged: a chunk is not the one that is listed.")
    return entry.array


def _saved_start(bundle: Contents, name: str) -> Shape | None:
    """Of several chunks of one tensor, a safetensors file keeps only the one that starts here."""
    try:
        return tuple(_sharding(str(bundle.metadata["DCP_SHARDING_INFO"]))[name]["saved_offsets"])
    except (LookupError, TypeError, ValueError, RecursionError):
        return None
