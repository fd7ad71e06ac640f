"""Rows that are faint, equal or not finite: the tokens of an embedding, or the experts of a stack.

The pass that gives the statistics keeps a mark of each row's first values, which costs next to
nothing. Only the few rows that their marks make suspect are read again, whole.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from tensorloupe.engine.chunks import Chunk
from tensorloupe.engine.folds import Fold
from tensorloupe.engine.job import Job
from tensorloupe.engine.runner import run_folds
from tensorloupe.measure.statistics.summary import Summary, SummaryFold
from tensorloupe.measure.statistics.zero_lines import Lines, LinesFold
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.arrays.views import select
from tensorloupe.tensor.dtypes import Array, convert
from tensorloupe.tensor.regions import Region

FAINT = 1e-5
"""A row is faint if its largest value is below this share of the tensor's root mean square."""
_MARKED = 16
_MOST_READ = 512
"""Of each sort. More than that are taken at their marks."""
_MIXERS = np.random.default_rng(0).integers(1, 2**63, _MARKED, np.uint64) | np.uint64(1)


class OddRows(NamedTuple):
    zero: tuple[int, ...] = ()
    faint: tuple[int, ...] = ()
    broken: tuple[int, ...] = ()
    """With NaN or Inf. Looked for only among few rows."""
    equal: tuple[tuple[int, ...], ...] = ()


class _Marks(NamedTuple):
    rows: Array
    hashes: Array
    peaks: Array


_Part: TypeAlias = tuple[Lines, list[_Marks]]


class RowsFold(Fold[_Part]):
    """A `LinesFold` that also marks the rows."""

    vouches = True

    def __init__(self, array: LazyArray) -> None:
        self._lines = LinesFold(array)
        self.arrays, self.chunk_values = self._lines.arrays, self._lines.chunk_values
        self._width = array.size // array.shape[0]

    def read(self, array: LazyArray, region: Region, buffer: Array) -> Array:
        return self._lines.read(array, region, buffer)

    def empty(self) -> _Part:
        return self._lines.empty(), []

    def measure(self, chunk: Chunk, /, *values: Array) -> _Part:
        return self._lines.measure(chunk, *values), [self._marks(chunk, values[0])]

    def sweep(self, chunks: Sequence[Chunk], job: Job) -> Callable[[], _Part]:
        if not self._lines.is_fused:
            return super().sweep(chunks, job)
        ends = chunks[0].region[0].start, chunks[-1].region[0].stop
        rows = np.arange(*(-(-end // self._width) for end in ends), dtype=np.int32)
        # A row that is not marked keeps its NaN, and so is neither faint nor held against others.
        hashes, peaks = np.zeros(rows.size, np.uint64), np.full(rows.size, np.nan, np.float32)
        marks = self._width, _MIXERS[: self._width], hashes, peaks
        lines = self._lines.swept(chunks, job, marks)
        return lambda: (lines, [_Marks(rows, hashes, peaks)])

    def merge(self, first: _Part, second: _Part, /) -> _Part:
        first[1].extend(second[1])
        return self._lines.merge(first[0], second[0]), first[1]

    def _marks(self, chunk: Chunk, values: Array) -> _Marks:
        """Of the rows that begin in the chunk, and have enough of their values in it."""
        count, (span, *inner) = min(_MARKED, self._width), chunk.region
        if inner:
            is_start = not any(each.start for each in inner) and values.size >= count * len(span)
            rows = np.arange(span.start, span.stop if is_start else span.start)
            heads = values.reshape(len(span), -1)[: rows.size, :count].reshape(-1, count)
        else:
            first, last = -(-span.start // self._width), (span.stop - count) // self._width
            rows = np.arange(first, last + 1)
            begin = values[first * self._width - span.start :]
            steps = self._width * values.itemsize, values.itemsize
            heads = np.ndarray((rows.size, count), values.dtype, begin.view(np.uint8), 0, steps)
        # A row for each place, since numpy is slow along a short axis.
        heads = np.ascontiguousarray(convert(heads, np.dtype(np.float32)).T)
        hashes = (heads.view(np.uint32) * _MIXERS[:count, None]).sum(axis=0)
        return _Marks(rows.astype(np.int32), hashes, np.abs(heads).max(axis=0))


def odd_rows(array: LazyArray, result: _Part, job: Job) -> OddRows:
    """From the result of a `RowsFold`. Raises `Error` if a row cannot be read."""
    (summary, _), marks = result
    stats = summary.stats
    if not marks or not stats.l2_norm or stats.min == stats.max:
        return OddRows(broken=_broken(array, summary, job))
    rows, hashes, peaks = map(np.concatenate, zip(*marks, strict=True))
    limit = FAINT * stats.l2_norm / stats.finite_count**0.5
    dim = np.sort(rows[peaks < limit]).tolist()
    sizes = dict(zip(rows[peaks < limit].tolist(), peaks[peaks < limit].tolist(), strict=True))
    sizes |= {row: each.stats.max_abs for row, each in _summaries(array, dim[:_MOST_READ], job)}
    return OddRows(
        tuple(row for row in dim if sizes[row] == 0),
        tuple(row for row in dim if 0 < (sizes[row] or 0) < limit),
        _broken(array, summary, job),
        tuple(_equal(array, rows[peaks >= limit], hashes[peaks >= limit], job)),
    )


def _broken(array: LazyArray, summary: Summary, job: Job) -> tuple[int, ...]:
    if summary.stats.finite_count == array.size or array.shape[0] > 2 * _MOST_READ:
        return ()
    found = _summaries(array, range(array.shape[0]), job)
    return tuple(row for row, each in found if each.stats.finite_count < each.stats.count)


def _equal(array: LazyArray, rows: Array, hashes: Array, job: Job) -> Iterator[tuple[int, ...]]:
    """The largest groups first, so that those are confirmed."""
    ordered = np.sort(hashes)
    if not (repeated := ordered[1:][ordered[1:] == ordered[:-1]]).size:
        return
    shared = repeated.take(repeated.searchsorted(hashes), mode="clip") == hashes
    rows, hashes = rows[shared], hashes[shared]
    order = np.lexsort((rows, hashes))
    starts = np.flatnonzero(np.diff(hashes[order], prepend=~hashes[order][:1]))
    counts = np.diff(starts, append=order.size)
    spare = _MOST_READ
    for at in sorted(np.flatnonzero(counts > 1).tolist(), key=lambda at: -counts[at]):
        group = rows[order[starts[at] : starts[at] + counts[at]]].tolist()
        if spare < 2:
            return
        alike: dict[object, list[int]] = {}
        for row, each in _summaries(array, group[:spare], job):
            alike.setdefault((each.stats.l2_norm, each.stats.mean, each.max_at), []).append(row)
        spare -= len(group)
        yield from (
            [tuple(group)] if len(alike) == 1 else (tuple(g) for g in alike.values() if g[1:])
        )


def _summaries(array: LazyArray, rows: Sequence[int], job: Job) -> Iterator[tuple[int, Summary]]:
    job.total += len(rows) * (array.size // array.shape[0])
    folds = [SummaryFold(select(array, row)) for row in rows]
    for row, result in zip(rows, run_folds(folds, job), strict=True):
        if isinstance(result, Error):
            raise result
        yield row, result
