"""Tensors that lie together, measured as one fold: with one read and one call of a kernel for as
many as fill a buffer.

Each is a single chunk and meets its usual kernel, so every figure is the same to the last bit.
"""

from bisect import bisect
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from math import prod
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from tensorloupe.engine.chunks import BUFFER_BYTES, Chunk
from tensorloupe.engine.folds import Fold
from tensorloupe.engine.job import Job
from tensorloupe.engine.pool import read_buffers
from tensorloupe.engine.runner import run_folds
from tensorloupe.measure.kernels.fused import chunk_values_of
from tensorloupe.measure.kernels.operands import NARROW_OPERANDS, exact_operand, is_small_float
from tensorloupe.storage.base import Storage
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.arrays.stores import ByteStore
from tensorloupe.tensor.arrays.strided import Strided
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.encodings import Encoding

T = TypeVar("T")
R = TypeVar("R")

_BATCH_BYTES = 6 * BUFFER_BYTES
_GAP_BYTES = 1024
"""Padding is read through. A wider gap may be a tensor that nobody has asked for."""
_REMOTE_VALUES = 64 * 1024
"""In one tensor. Some are read a second time, which a network makes dear."""
_MANY = 16
"""In one buffer. Fewer are not worth loading another kernel."""
_FIGURES = 10

_Placed: TypeAlias = tuple[Any, T, int, int]
"""What an item has in common with those that it can be batched with, or None; the item; and the
offset and size of its first array."""


class _Side(NamedTuple):
    storage: Storage
    encoding: Encoding
    shift: int
    """How much later its tensors begin than the first side's, in bytes."""


class _BatchFold(Fold[Array]):
    """Gives a row of the kernel's figures for each tensor, or for each pair."""

    vouches = True

    def __init__(self, sides: Sequence[_Side], offsets: list[int], sizes: list[int]) -> None:
        lowest = min(offsets)
        self._starts = (np.array(offsets) - lowest) // sides[0].encoding.block_bytes
        self.sizes = np.array(sizes)
        self.chunk_values = size = int((self._starts + self.sizes).max())
        spans = (ByteStore(s.storage, lowest + s.shift, size, s.encoding) for s in sides)
        self.arrays = tuple(Strided(span, (size,)) for span in spans)

    def empty(self) -> Array:
        return np.zeros((len(self.sizes), _FIGURES))

    def accepts(self, part: Any) -> bool:
        return isinstance(part, np.ndarray) and part.shape == self.empty().shape

    def sweep(self, chunks: Sequence[Chunk], job: Job) -> Callable[[], Array]:
        dtype, order = self.arrays[0].dtype, np.argsort(self._starts, kind="stable")
        starts, sizes, table = self._starts[order], self.sizes[order], self.empty()
        ends, room = np.maximum.accumulate(starts + sizes), chunk_values_of(dtype)
        is_apart = (starts[1:] - ends[:-1]) * dtype.itemsize > _GAP_BYTES
        breaks = [*(np.flatnonzero(is_apart) + 1).tolist(), len(order)]
        sources, at = list(zip(self.arrays, read_buffers(len(self.arrays)), strict=True)), 0
        while at < len(order):
            job.check()
            start = int(starts[at])
            stop = min(int(ends.searchsorted(start + room, "right")), breaks[bisect(breaks, at)])
            region = (range(start, ends[stop - 1]),)
            values = [array.values(region, to) for array, to in sources]
            _fill(table[at:stop], starts[at:stop] - start, sizes[at:stop], values)
            at = stop
        table[order] = table.copy()
        return lambda: table

    def measure(self, chunk: Chunk, /, *values: Array) -> Array:
        """Of the whole span at once. `sweep` does the same in a buffer's room."""
        _fill(table := self.empty(), self._starts, self.sizes, values)
        return table

    def merge(self, first: Array, second: Array, /) -> Array:
        return second


def _fill(table: Array, starts: Array, sizes: Array, values: Sequence[Array]) -> None:
    from tensorloupe.measure.kernels.loops import difference, moments
    from tensorloupe.measure.kernels.runs import differences_of, moments_of

    operands: list[Any] = list(map(exact_operand, values))
    if len(sizes) >= _MANY:
        kernel: Callable[..., None] = differences_of if operands[1:] else moments_of
        kernel(*operands, starts, sizes, table)
        return
    for row, (at, size) in enumerate(zip(starts.tolist(), sizes.tolist(), strict=True)):
        a, b = operands[0][at : at + size], operands[-1][at : at + size]
        table[row] = difference(a, b, np.empty(1)) if operands[1:] else moments(a)


class _Group(NamedTuple):
    items: list[Any]
    fold: _BatchFold | None


def in_batches(
    items: Iterable[T],
    arrays_of: Callable[[T], Sequence[LazyArray]],
    from_table: Callable[[list[T], Array, Array], Sequence[R | None]],
    fold_of: Callable[[T], Fold[R]],
    job: Job,
) -> Iterator[R | Error]:
    """As `run_folds` of each item's fold.

    `arrays_of` gives nothing for an item that needs its fold. `from_table` is given some items,
    their sizes and the kernel's figures. It gives their results, or None for an item whose values
    need another look.
    """
    groups: deque[_Group] = deque()

    def folds() -> Iterator[Fold[Any]]:
        for group in _grouped(job.paced(items), arrays_of):
            groups.append(group)
            yield group.fold or fold_of(group.items[0])

    def results_of(result: Any) -> Iterable[R | Error]:
        some, fold = groups.popleft()
        if fold is None:
            return (result,)
        job.check()
        job.done += int(fold.sizes.sum()) - fold.chunk_values
        table = fold.empty() if isinstance(result, Error) else result
        found: list[Any] = list(from_table(some, fold.sizes, table))
        finite = table[:, 0].tolist()
        if again := [at for at, each in enumerate(found) if each is None or not finite[at]]:
            job.total += int(fold.sizes[again].sum())
            singles = run_folds([fold_of(some[at]) for at in again], job)
            for at, each in zip(again, singles, strict=True):
                found[at] = each
        return found

    for result in run_folds(folds(), job):
        yield from results_of(result)


def _grouped(items: Iterable[T], arrays_of: Callable[[T], Sequence[LazyArray]]) -> Iterator[_Group]:
    placed = (_placed(item, arrays_of(item)) for item in items)
    for home, run in groupby(placed, itemgetter(0)):
        if home is None:
            yield from (_Group([item], None) for _, item, _, _ in run)
        else:
            yield from _cut(run, (_Side(*home[2:5]), _Side(*home[5:]))[: home[0]])


def _placed(item: T, arrays: Sequence[LazyArray]) -> _Placed[T]:
    first = _store(arrays[0]) if arrays else None
    last = _store(arrays[1]) if first and len(arrays) > 1 else first
    if not (first and last and first.dtype is last.dtype):
        return None, item, 0, 0
    start, encoding = first.offset, first.encoding
    skew, shift = start % encoding.block_bytes, last.offset - start
    # Two `_Side`s, spelled out because a flat tuple is quicker to make and to compare.
    home = len(arrays), skew, first.storage, encoding, 0, last.storage, last.encoding, shift
    return home, item, start, first.count


def _cut(run: Iterable[_Placed[T]], sides: Sequence[_Side]) -> Iterator[_Group]:
    """Into batches. A remote one is fetched whole, so it has no gaps."""
    most, slack = _limits(sides)
    width = sides[0].encoding.block_bytes
    some, offsets, sizes = list[T](), list[int](), list[int]()
    low = high = used = 0

    def closed() -> _Group:
        return _Group(some, _BatchFold(sides, offsets, sizes) if some[1:] else None)

    for _, item, start, size in run:
        end = start + size * width
        low, high = start if start < low else low, end if end > high else high
        used += end - start
        span = high - low
        if not some or span > _BATCH_BYTES or span > used + slack or size > most or sizes[0] > most:
            if some:
                yield closed()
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


def _limits(sides: Sequence[_Side]) -> tuple[int, int]:
    """Of the values in one tensor, and of the bytes between all of them."""
    dtype = sides[0].encoding.dtype
    is_operand = dtype in NARROW_OPERANDS or is_small_float(dtype)
    if not (is_operand and all(side.encoding.is_plain for side in sides)):
        return 0, 0
    most = chunk_values_of(dtype)
    is_remote = any(side.storage.remote_range(0, 1) for side in sides)
    return (min(most, _REMOTE_VALUES), _GAP_BYTES) if is_remote else (most, _BATCH_BYTES)
