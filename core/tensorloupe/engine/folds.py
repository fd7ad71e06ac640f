"""Running folds: measurements over chunks, whose partial results merge.

Partial results merge in an order that depends on the arrays alone, so every figure is the same to
the last bit on any number of threads.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from itertools import chain, islice
from typing import Generic, NamedTuple, TypeVar

from tensorloupe.engine.chunks import CHUNK_VALUES, Chunk, Chunks
from tensorloupe.engine.job import Job
from tensorloupe.engine.pool import pool, read_buffers, thread_count
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.errors import Error, SourceChanged
from tensorloupe.tensor.lazy import LazyArray
from tensorloupe.tensor.regions import Region

P = TypeVar("P")

_TASK_VALUES = 6 * 1024 * 1024
# What handling one more tensor costs, as a number of values. It bounds a batch of tiny ones.
_PIECE_OVERHEAD = 48 * 1024
_TINY_PIECES = 96
_TASKS_AHEAD = 3


class Fold(ABC, Generic[P]):
    """A measurement of one array, or of several of one shape."""

    arrays: tuple[LazyArray, ...]
    chunk_values = CHUNK_VALUES

    def read(self, array: LazyArray, region: Region, buffer: Array) -> Array:
        return array.values(region, buffer)

    @abstractmethod
    def empty(self) -> P:
        """The result for no values."""

    @abstractmethod
    def measure(self, chunk: Chunk, /, *values: Array) -> P:
        """The result for one chunk. `values` live in buffers that the next chunk overwrites."""

    @abstractmethod
    def merge(self, first: P, second: P, /) -> P:
        """The result for both. It may reuse `first`."""


class _Piece(NamedTuple, Generic[P]):
    """Consecutive chunks of one fold."""

    fold: Fold[P]
    chunks: Chunks
    numbers: range


def run_fold(fold: Fold[P], job: Job | None = None) -> P:
    """The result of one fold, which is all of the job's work unless it has a total already."""
    job = job or Job()
    job.total = job.total or fold.arrays[0].size
    (result,) = run_folds([fold], job)
    if isinstance(result, Error):
        raise result
    return result


def run_folds(folds: Iterable[Fold[P]], job: Job) -> Iterator[P | Error]:
    """Each fold's result in order, or the error that stopped that fold alone.

    Adds the number of values measured to `job.done`. Raises `Cancelled` and `SourceChanged`.
    """
    total: P | Error | None = None
    for piece, part in _run_tasks(_tasks(folds), job):
        fold = piece.fold
        if total is None:
            total = fold.empty()
        if not isinstance(total, Error):
            total = part if isinstance(part, Error) else fold.merge(total, part)
        size, each = fold.arrays[0].size, piece.chunks.values_each
        job.done += min(piece.numbers.stop * each, size) - min(piece.numbers.start * each, size)
        if piece.numbers.stop == piece.chunks.count:
            yield total
            total = None


def _tasks(folds: Iterable[Fold[P]]) -> Iterator[list[_Piece[P]]]:
    """Batches of about equal work: a large tensor fills several, and small ones share one."""
    task: list[_Piece[P]] = []
    work = 0
    for fold in folds:
        chunks = Chunks(fold.arrays, fold.chunk_values)
        step = max(_TASK_VALUES // chunks.values_each, 1)
        for start in range(0, max(chunks.count, 1), step):
            numbers = range(start, min(start + step, chunks.count))
            task.append(_Piece(fold, chunks, numbers))
            work += len(numbers) * chunks.values_each + _PIECE_OVERHEAD
            if work >= _TASK_VALUES:
                yield task
                task, work = [], 0
    if task:
        yield task


def _run_tasks(tasks: Iterator[list[_Piece[P]]], job: Job) -> Iterator[tuple[_Piece[P], P | Error]]:
    first = list(islice(tasks, 2))
    if len(first) < 2:  # Not worth a hand-over.
        for task in first:
            yield from _run_task(task, job)
        return
    threads = thread_count()
    pending: deque[Future[list[tuple[_Piece[P], P | Error]]]] = deque()
    try:
        for task in chain(first, tasks):
            job.wait_turn()
            if len(task) >= _TINY_PIECES:  # Nearly all Python: threads would only take turns.
                pending.append(Future())
                pending[-1].set_result(_run_task(task, job))
            else:
                pending.append(pool(threads).submit(_run_task, task, job))
            if len(pending) >= _TASKS_AHEAD * threads:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def _run_task(task: list[_Piece[P]], job: Job) -> list[tuple[_Piece[P], P | Error]]:
    results: list[tuple[_Piece[P], P | Error]] = []
    for piece in task:
        try:
            results.append((piece, _run_piece(piece, job)))
        except SourceChanged:
            raise
        except Error as error:
            results.append((piece, error.with_traceback(None)))
    return results


def _run_piece(piece: _Piece[P], job: Job) -> P:
    fold = piece.fold
    sources = list(zip(fold.arrays, read_buffers(len(fold.arrays)), strict=True))
    total: P | None = None
    for number in piece.numbers:
        job.check()
        chunk = piece.chunks[number]
        part = fold.measure(chunk, *[fold.read(a, chunk.region, buffer) for a, buffer in sources])
        total = part if total is None else fold.merge(total, part)
    return fold.empty() if total is None else total
