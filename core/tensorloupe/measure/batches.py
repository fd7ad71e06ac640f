"""Tensors that lie together, measured as one fold: with one read and one call of a kernel for as
many as fill a buffer.

Each is a single chunk and meets its usual kernel, so every figure is the same to the last bit.
"""

from bisect import bisect
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from tensorloupe.engine.chunks import BUFFER_BYTES, CHUNK_VALUES, Chunk
from tensorloupe.engine.folds import Fold
from tensorloupe.engine.job import Job
from tensorloupe.engine.pool import read_buffers
from tensorloupe.engine.runner import run_folds
from tensorloupe.measure.kernels.operands import NARROW_OPERANDS, exact_operand
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.arrays.stores import ByteStore
from tensorloupe.tensor.arrays.strided import Strided
from tensorloupe.tensor.dtypes import Array, DType, Kind, kind_of

T = TypeVar("T")
R = TypeVar("R")

_BATCH_BYTES = 3 * BUFFER_BYTES
_GAP_BYTES = 1024
"""Padding is read through. A wider gap may be a tensor that nobody has asked for."""
_REMOTE_VALUES = 64 * 1024
"""In one tensor. Some are read a second time, which a network makes dear."""
_MANY = 16
"""In one buffer. Fewer are not worth loading another kernel."""
_FIGURES = 10


class _BatchFold(Fold[Array]):
    """Gives a row of the kernel's figures for each tensor, or for each pair."""

    vouches = True

    def __init__(self, stores: Sequence[ByteStore], offsets: list[int], sizes: list[int]) -> None:
        """`stores` are the first item's, and `offsets` are on its first side."""
        dtype, lowest = stores[0].dtype, min(offsets)
        self._starts = (np.array(offsets) - lowest) // dtype.itemsize
        self._sizes = np.array(sizes)
        self.count = sum(sizes)
        self.chunk_values = size = int((self._starts + self._sizes).max())
        back = stores[0].offset - lowest
        spans = (ByteStore(s.storage, s.offset - back, size, s.encoding) for s in stores)
        self.arrays = tuple(Strided(span, (size,)) for span in spans)

    def empty(self) -> Array:
        return np.zeros((len(self._sizes), _FIGURES))

    def accepts(self, part: Any) -> bool:
        return isinstance(part, np.ndarray) and part.shape == self.empty().shape

    def sweep(self, chunks: Sequence[Chunk], job: Job) -> Callable[[], Array]:
        dtype, order = self.arrays[0].dtype, np.argsort(self._starts, kind="stable")
        starts, sizes, table = self._starts[order], self._sizes[order], self.empty()
        ends, room = np.maximum.accumulate(starts + sizes), _chunk_values(dtype)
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
        _fill(table := self.empty(), self._starts, self._sizes, values)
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
    from_row: Callable[[T, list[float]], R | None],
    fold_of: Callable[[T], Fold[R]],
    job: Job,
) -> Iterator[R | Error]:
    """As `run_folds` of each item's fold.

    `arrays_of` gives nothing for an item that needs its fold. `from_row` makes the fold's result
    of the kernel's figures, or gives None if that takes another look at the values.
    """
    groups: deque[_Group] = deque()

    def folds() -> Iterator[Fold[Any]]:
        for group in _grouped(job.paced(items), arrays_of):
            groups.append(group)
            yield group.fold or fold_of(group.items[0])

    for result in run_folds(folds(), job):
        some, fold = groups.popleft()
        if fold is None:
            yield result
            continue
        rows = [None] * len(some) if isinstance(result, Error) else result.tolist()
        found = [
            from_row(item, row) if row and row[0] else None
            for item, row in zip(job.paced(some), rows, strict=True)
        ]
        again = [item for item, each in zip(some, found, strict=True) if each is None]
        job.done += fold.count - fold.chunk_values
        if again:
            job.total += sum(arrays_of(item)[0].size for item in again)
            singles = list(map(fold_of, again))
            rest = iter(list(run_folds(singles, job)))
            yield from (next(rest) if each is None else each for each in found)
        else:
            yield from cast(list[R], found)


def _grouped(items: Iterable[T], arrays_of: Callable[[T], Sequence[LazyArray]]) -> Iterator[_Group]:
    """A batch has both sides at the same distances. A remote one is fetched whole: no gaps."""
    some, stores, offsets, sizes = list[T](), list[ByteStore](), list[int](), list[int]()
    key: object = None
    low = high = used = most = slack = 0

    def closed() -> _Group:
        return _Group(some, _BatchFold(stores, offsets, sizes) if some[1:] else None)

    for item in items:
        arrays = arrays_of(item)
        first, last = (_store(arrays[0]), _store(arrays[-1])) if arrays else (None, None)
        if first and last and first.dtype is last.dtype:
            width = first.dtype.itemsize
            start, end = first.offset, first.offset + first.count * width
            place = first.storage, last.storage, last.offset - start, start % width
            its = place, first.encoding, last.encoding
            low, high = start if start < low else low, end if end > high else high
            used += end - start
            fits = high - low <= _BATCH_BYTES and high - low <= used + slack
            if not (fits and its == key and first.count <= most):
                if some:
                    yield closed()
                some, offsets, sizes, stores = [], [], [], [first, last][: len(arrays)]
                most, slack = _limits(stores)
                key, low, high, used = its if first.count <= most else None, start, end, end - start
            some.append(item)
            offsets.append(start)
            sizes.append(first.count)
        else:
            if some:
                yield closed()
            some, key = [], None
            yield _Group([item], None)
    if some:
        yield closed()


def _store(array: LazyArray) -> ByteStore | None:
    """If the array is all of one, as it lies."""
    if type(array) is Strided and type(store := array.store) is ByteStore:
        is_whole = 0 < store.count == array.size and not array.has_own_strides
        return store if is_whole else None
    return None


def _limits(stores: Sequence[ByteStore]) -> tuple[int, int]:
    """Of the values in one tensor, and of the bytes between all of them."""
    most = _chunk_values(stores[0].dtype) * all(store.encoding.is_plain for store in stores)
    is_remote = any(store.storage.remote_range(0, 1) for store in stores)
    return (min(most, _REMOTE_VALUES), _GAP_BYTES) if is_remote else (most, _BATCH_BYTES)


@cache
def _chunk_values(dtype: DType) -> int:
    """Of a tensor's own fold. 0 for a type that is not batched."""
    if dtype in NARROW_OPERANDS:
        return BUFFER_BYTES // dtype.itemsize
    return CHUNK_VALUES if kind_of(dtype) is Kind.FLOAT and dtype.itemsize == 1 else 0
