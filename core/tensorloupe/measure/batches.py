"""Many small tensors that lie together, measured with one read and one call of a kernel.

The kernels are those for single tensors, so every figure is the same to the last bit.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import tee
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tensorloupe.engine.chunks import BUFFER_BYTES, Chunk
from tensorloupe.engine.folds import Fold
from tensorloupe.engine.job import Job
from tensorloupe.engine.runner import run_folds
from tensorloupe.measure.kernels.operands import NARROW_OPERANDS, exact_operand
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.arrays.stores import ByteStore
from tensorloupe.tensor.arrays.strided import Strided
from tensorloupe.tensor.dtypes import Array

T = TypeVar("T")
R = TypeVar("R")

_SMALL = 64 * 1024
_FEWEST = 16
"""In a batch. Fewer are not worth loading another kernel."""


class _BatchFold(Fold[Array]):
    """Gives a row of the kernel's figures for each tensor, or for each pair."""

    vouches = True

    def __init__(self, stores: Sequence[Sequence[ByteStore]]) -> None:
        first = stores[0]
        starts = np.array([[store.offset for store in each] for each in stores])
        lowest, width = starts.min(0), first[0].dtype.itemsize
        self._starts = (starts - lowest) // width
        self._sizes = np.array([each[0].count for each in stores])
        self.count = int(self._sizes.sum())
        self.chunk_values = size = int((self._starts.max(1) + self._sizes).max())
        self.arrays = tuple(
            Strided(ByteStore(store.storage, offset, size, store.encoding), (size,))
            for store, offset in zip(first, lowest.tolist(), strict=True)
        )

    def empty(self) -> Array:
        return np.zeros((len(self._sizes), 10))

    def accepts(self, part: Any) -> bool:
        return isinstance(part, np.ndarray) and part.shape == self.empty().shape

    def measure(self, chunk: Chunk, /, *values: Array) -> Array:
        from tensorloupe.measure.kernels.runs import differences_of, moments_of

        kernel: Callable[..., None] = differences_of if values[1:] else moments_of
        kernel(*map(exact_operand, values), self._starts, self._sizes, table := self.empty())
        return table

    def merge(self, first: Array, second: Array, /) -> Array:
        return second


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
    ahead, groups = tee(_grouped(items, arrays_of))
    folds: Iterator[Fold[Any]] = (group.fold or fold_of(group.items[0]) for group in ahead)
    for result, (some, fold) in zip(run_folds(folds, job), groups, strict=True):
        if fold is None:
            yield result
            continue
        rows = [None] * len(some) if isinstance(result, Error) else result.tolist()
        found = [
            from_row(item, row) if row and row[0] else None
            for item, row in zip(some, rows, strict=True)
        ]
        again = [item for item, each in zip(some, found, strict=True) if each is None]
        job.done += fold.count - fold.chunk_values
        job.total += sum(arrays_of(item)[0].size for item in again)
        singles = [fold_of(item) for item in again]
        rest = iter(list(run_folds(singles, job)) if singles else ())
        yield from (next(rest) if each is None else each for each in found)


def _grouped(items: Iterable[T], arrays_of: Callable[[T], Sequence[LazyArray]]) -> Iterator[_Group]:
    """A batch has both sides at the same distances, and fills most of the bytes that it spans."""
    some: list[T] = []
    stores: list[list[ByteStore]] = []
    key: object = None
    low = high = used = 0
    for item in items:
        own = _stores(arrays_of(item))
        if own:
            first, last = own[0], own[-1]
            width = first.dtype.itemsize
            start, size = first.offset, first.count * width
            its = first.storage, last.storage, first.encoding, last.offset - start, start % width
            span = max(high, start + size) - min(low, start)
            if some and its == key and span <= min(BUFFER_BYTES, 2 * (used + size) + _SMALL):
                low, high, used = min(low, start), max(high, start + size), used + size
            else:
                yield from _closed(some, stores)
                some, stores, key, low, high, used = [], [], its, start, start + size, size
            some.append(item)
            stores.append(own)
        else:
            yield from _closed(some, stores)
            some, stores = [], []
            yield _Group([item], None)
    yield from _closed(some, stores)


def _closed(some: list[Any], stores: Sequence[Sequence[ByteStore]]) -> Iterator[_Group]:
    if len(some) >= _FEWEST:
        yield _Group(some, _BatchFold(stores))
    else:
        yield from (_Group([item], None) for item in some)


def _stores(arrays: Sequence[LazyArray]) -> list[ByteStore]:
    """Nothing unless each array is all of a small, plain store of one narrow type."""
    stores = []
    for array in arrays:
        if type(array) is not Strided or type(store := array.store) is not ByteStore:
            return []
        is_plain = store.encoding.is_plain and array.dtype in NARROW_OPERANDS
        if not (is_plain and 0 < store.count == array.size <= _SMALL) or array.has_own_strides:
            return []
        stores.append(store)
    return stores if stores and stores[0].dtype == stores[-1].dtype else []
