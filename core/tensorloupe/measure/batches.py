"""Tensors that lie in one file, measured as one fold and with one call of a kernel.

Each is cut into its usual chunks and meets its usual kernel, so every figure is the same to the
last bit.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby, pairwise
from math import inf, prod
from operator import itemgetter
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np

from tensorloupe.engine.chunks import BUFFER_BYTES
from tensorloupe.engine.folds import Fold
from tensorloupe.engine.job import Job
from tensorloupe.engine.runner import run_folds
from tensorloupe.measure.batch_fold import BatchFold, Side
from tensorloupe.measure.kernels.fused import chunk_values_of
from tensorloupe.measure.kernels.operands import NARROW_OPERANDS, is_small_float
from tensorloupe.measure.kernels.stretches import GAP_BYTES
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.arrays.stores import ByteStore
from tensorloupe.tensor.arrays.strided import Strided
from tensorloupe.tensor.dtypes import Array

T = TypeVar("T")
R = TypeVar("R")

_MOST_CHUNKS = 6
"""Of one tensor. More may be cut into pieces, whose results merge in another order."""
_BATCH_BYTES = 16 * BUFFER_BYTES
_REMOTE_VALUES = 64 * 1024
"""In one tensor. Some are read a second time, which a network makes dear."""
_MOST_READ_TWICE = 0.25
"""Beyond this share of the values, as in a pruned model, only small tensors are batched."""

_Placed: TypeAlias = tuple[Any, T, int, int]
"""What an item has in common with those that it can be batched with, or None; the item; and the
offset and size of its first array."""


class Measure(NamedTuple, Generic[T, R]):
    """How items are measured, alone or in a batch."""

    fold_of: Callable[[T], Fold[Any]]
    arrays_of: Callable[[T], Sequence[LazyArray]]
    """Nothing for an item that needs its fold."""
    of_chunks: Callable[[Array, Array], Sequence[R]]
    """A result for each, from their sizes and the kernel's figures."""
    joined: Callable[[Sequence[R]], R | None]
    """That of an item of several chunks."""
    needs_fold: Callable[[T, int], bool] | None = None
    """After all, given the second of its figures, where that is not 0."""


class _Group(NamedTuple):
    items: list[Any]
    fold: BatchFold | None


def in_batches(items: Iterable[T], measure: Measure[T, Any], job: Job) -> Iterator[Any]:
    """As `run_folds` of each item's fold, but a batch gives what `measure` makes of its figures."""
    groups: deque[_Group] = deque()
    batched = twice = 0

    def folds() -> Iterator[Fold[Any]]:
        placed = (_placed(item, measure.arrays_of(item)) for item in job.paced(items))
        for group in _grouped(placed, lambda: twice > _MOST_READ_TWICE * batched):
            groups.append(group)
            yield group.fold or measure.fold_of(group.items[0])

    for result in run_folds(folds(), job):
        some, fold = groups.popleft()
        if fold is None:
            yield result
            continue
        job.check()
        table = fold.empty() if isinstance(result, Error) else result
        found: list[Any] = _results(some, fold, table, measure)
        batched += fold.chunk_values
        if again := [at for at, each in enumerate(found) if each is None]:
            job.total += (size := int(fold.totals[again].sum()))
            twice += size
            singles = run_folds([measure.fold_of(some[at]) for at in again], job)
            for at, each in zip(again, singles, strict=True):
                found[at] = each
        yield from found


def _results(
    items: Sequence[T], fold: BatchFold, table: Array, measure: Measure[T, R]
) -> list[R | None]:
    """None for an item whose values need another look."""
    parts = measure.of_chunks(fold.sizes, table)
    found: list[R | None] = list(parts)
    if len(parts) > len(items):
        spans = pairwise([*fold.firsts.tolist(), len(parts)])
        found = [parts[a] if a + 1 == b else measure.joined(parts[a:b]) for a, b in spans]
    finite, counts = np.minimum.reduceat(table[:, 0], fold.firsts), table[:, 1]
    for at in np.flatnonzero(finite == 0).tolist():
        found[at] = None
    if measure.needs_fold and counts.any():
        counts = np.add.reduceat(counts, fold.firsts)
        for at in np.flatnonzero(counts).tolist():
            if measure.needs_fold(items[at], int(counts[at])):
                found[at] = None
    return found


def _grouped(placed: Iterable[_Placed[T]], is_wary: Callable[[], bool]) -> Iterator[_Group]:
    for home, run in groupby(placed, itemgetter(0)):
        if home is None:
            yield from (_Group([item], None) for _, item, _, _ in run)
        else:
            yield from _cut(run, (Side(*home[2:5]), Side(*home[5:]))[: home[0]], is_wary)


def _placed(item: T, arrays: Sequence[LazyArray]) -> _Placed[T]:
    first = _store(arrays[0]) if arrays else None
    last = _store(arrays[1]) if first and len(arrays) > 1 else first
    if not (first and last and first.dtype is last.dtype):
        return None, item, 0, 0
    start, encoding = first.offset, first.encoding
    skew, shift = start % encoding.block_bytes, last.offset - start
    # Two `Side`s, spelled out because a flat tuple is quicker to make and to compare.
    home = len(arrays), skew, first.storage, encoding, 0, last.storage, last.encoding, shift
    return home, item, start, first.count


def _cut(
    run: Iterable[_Placed[T]], sides: Sequence[Side], is_wary: Callable[[], bool]
) -> Iterator[_Group]:
    """Into batches. A remote one is fetched whole, so it has no gaps."""
    most, slack = _limits(sides, is_wary())
    width = sides[0].encoding.block_bytes
    some, offsets, sizes = list[T](), list[int](), list[int]()
    low = high = used = 0

    def closed() -> _Group:
        return _Group(some, BatchFold(sides, offsets, sizes) if some[1:] else None)

    for _, item, start, size in run:
        end = start + size * width
        low, high = start if start < low else low, end if end > high else high
        used += end - start
        is_full = used > _BATCH_BYTES or high - low > used + slack
        if not some or is_full or size > most or sizes[0] > most:
            if some:
                yield closed()
                most, slack = _limits(sides, is_wary())
            some, offsets, sizes, low, high, used = [], [], [], start, end, end - start
        some.append(item)
        offsets.append(start)
        sizes.append(size)
    yield closed()


def _store(array: LazyArray) -> ByteStore | None:
    """If the array is all of one, as it lies."""
    if type(array) is Strided and type(store := array.store) is ByteStore:
        is_whole = 0 < store.count == prod(array.shape) and not array.has_own_strides
        return store if is_whole else None
    return None


def _limits(sides: Sequence[Side], is_wary: bool) -> tuple[int, float]:
    """Of the values in one tensor, and of the bytes between all of them."""
    dtype = sides[0].encoding.dtype
    is_operand = dtype in NARROW_OPERANDS or is_small_float(dtype)
    if not (is_operand and all(side.encoding.is_plain for side in sides)):
        return 0, 0
    if any(side.storage.remote_range(0, 1) for side in sides):
        return _REMOTE_VALUES, GAP_BYTES
    return chunk_values_of(dtype) * (1 if is_wary else _MOST_CHUNKS), inf
