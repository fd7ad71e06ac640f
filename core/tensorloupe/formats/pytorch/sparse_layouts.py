"""PyTorch's sparse layouts: coordinates, and compressed rows or columns of values or blocks."""

from functools import partial
from math import prod
from typing import Any

import numpy as np

from tensorloupe.formats.common import limits
from tensorloupe.formats.common.sparse import Sparse
from tensorloupe.formats.pickled.meanings import Resolver
from tensorloupe.formats.pickled.records import DICT, ITSELF, Record
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.lazy import LazyArray, Unreadable
from tensorloupe.tensor.arrays.views import reshape, transpose
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.regions import Shape

ENTRIES = 2**28
"""Of one sparse tensor. Their positions are kept in memory from the first read on."""
_UNSTORED_INDICES = 2**20
_SCRIPTED_LAYOUTS = {1: "coo", 2: "csr"}
_INDEX_NAMES = {
    "coo": ("indices",),
    **dict.fromkeys(("csr", "bsr"), ("crow_indices", "col_indices")),
    **dict.fromkeys(("csc", "bsc"), ("ccol_indices", "row_indices")),
}


def sparse(record: Record, resolve: Resolver) -> object:
    source = resolve.source
    layout, lengths, parts = _arguments(record, resolve)
    *indices, values = parts
    stored = list(zip((*_INDEX_NAMES[layout], "values"), parts, strict=True))
    try:
        shape = limits.checked_shape(source, "a sparse tensor", lengths)
    except limits.PastLimit:
        return Record(DICT, pairs=[*stored, ("size", lengths)])
    for part in parts:
        if isinstance(part, Unreadable):
            backing = values.backing._replace(nbytes=part.backing.nbytes, key=part.backing.key)
            return Unreadable(values.dtype, shape, part.reason, backing)
    if reason := _too_large(source, shape, indices, values):
        return Record(DICT, pairs=[(ITSELF, Unreadable(values.dtype, shape, reason)), *stored])
    if any(index.dtype.kind != "i" for index in indices) or values.dtype.kind in "OSUMm":
        raise TypeError
    if layout == "coo":
        array = _from_coordinates(source, shape, indices[0], values)
    else:
        array = _from_compressed(source, shape, layout, indices[0], indices[1], values)
    resolve.notes[array] = f"sparse {layout.upper()}, {values.size:,} values stored"
    return array


def _arguments(record: Record, resolve: Resolver) -> tuple[str, Any, list[LazyArray]]:
    """The layout, the shape, and the indices followed by the values."""
    kind = record.args[0]
    if isinstance(kind, int):  # TorchScript has an order of its own.
        layout, lengths, parts = _SCRIPTED_LAYOUTS[kind], record.args[1], record.args[3:]
    else:
        name = kind.args[0] if isinstance(kind, Record) else kind.name
        layout, parts = name.removeprefix("torch.sparse_"), record.args[1]
        lengths = parts[len(_INDEX_NAMES[layout]) + 1]
    arrays = [resolve(part) for part in parts[: len(_INDEX_NAMES[layout]) + 1]]
    if not all(isinstance(array, LazyArray) for array in arrays):
        raise TypeError
    return layout, resolve(lengths), arrays


def _too_large(source: str, shape: Shape, indices: list[LazyArray], values: LazyArray) -> str:
    plain = indices[-1]
    entries = plain.size if len(indices) > 1 else plain.shape[1]
    repeated = any(index.nbytes > index.backing.nbytes + _UNSTORED_INDICES for index in indices)
    if entries > ENTRIES or repeated or entries > plain.size + _UNSTORED_INDICES:
        return f"{source} has more entries in this sparse tensor than the limit allows."
    return limits.unstored(source, prod(shape), values.size) or ""


def _from_coordinates(
    source: str, shape: Shape, indices: LazyArray, values: LazyArray
) -> LazyArray:
    rank, count = indices.shape
    if rank > len(shape) or values.shape != (count, *shape[rank:]):
        raise ValueError
    block = (1,) * rank
    values = reshape(values, (count, *block, *shape[rank:]))
    return Sparse(shape, block, values, partial(_coordinate_cells, source, indices, shape[:rank]))


def _coordinate_cells(source: str, indices: LazyArray, grid: Shape) -> Array:
    count = indices.shape[1]
    cells = np.zeros(count, np.int64)
    for axis, length in enumerate(grid):
        cells *= length
        cells += _within(source, indices.values((range(axis, axis + 1), range(count)))[0], length)
    return cells


def _from_compressed(
    source: str, shape: Shape, layout: str, starts: LazyArray, plain: LazyArray, values: LazyArray
) -> LazyArray:
    *batch, count = plain.shape
    first = len(batch)  # The axis of the rows.
    dense = shape[first + 2 :]
    block = values.shape[first + 1 : first + 3] if layout in ("bsr", "bsc") else ()
    if values.shape != (*batch, count, *block, *dense) or shape[:first] != tuple(batch):
        raise ValueError
    block = (*(1,) * first, *(block or (1, 1)))
    values = reshape(values, (plain.size, *block, *dense))

    # Compressed columns are the compressed rows of the transpose.
    order = list(range(len(shape)))
    if layout in ("csc", "bsc"):
        order[first], order[first + 1] = first + 1, first
        shape = tuple(shape[axis] for axis in order)
        block = tuple(block[axis] for axis in order[: first + 2])
        values = transpose(values, (0, *(axis + 1 for axis in order)))
    (rows, odd_rows), (columns, odd_columns) = (
        divmod(shape[axis], block[axis]) for axis in (first, first + 1)
    )
    if odd_rows or odd_columns or starts.shape != (*batch, rows + 1):
        raise ValueError
    array = Sparse(shape, block, values, partial(_compressed_cells, source, starts, plain, columns))
    return array if order == sorted(order) else transpose(array, order)


def _compressed_cells(source: str, starts: LazyArray, plain: LazyArray, columns: int) -> Array:
    count = plain.shape[-1]
    bounds = _within(source, starts.values(), count + 1)
    lengths = np.diff(bounds).reshape(-1)
    if (lengths < 0).any() or bounds[..., 0].any() or (bounds[..., -1] != count).any():
        raise Error(f"{source} is damaged: the rows of a sparse tensor do not add up.")
    cells = np.repeat(np.arange(len(lengths), dtype=np.int64) * columns, lengths)
    cells += _within(source, plain.values().reshape(-1), columns)
    return cells


def _within(source: str, indices: Array, length: int) -> Array:
    if indices.size and not 0 <= int(indices.min()) <= int(indices.max()) < length:
        raise Error(f"{source} is damaged: a sparse tensor has an index outside its shape.")
    return indices
