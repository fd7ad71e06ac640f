"""Cutting folds into pieces and batching these into tasks. The pieces depend on the arrays alone.

A piece is measured from start to end by one thread, here or on a cluster's worker.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from tensorloupe.engine.chunks import Chunks
from tensorloupe.engine.folds import Fold
from tensorloupe.engine.job import Job
from tensorloupe.storage.checked import Checked, noting
from tensorloupe.storage.interruption import interruptible
from tensorloupe.system.errors import Error, SourceChanged
from tensorloupe.tensor.arrays.ahead import expecting

_TASK_VALUES = 6 * 1024 * 1024
# What handling one more tensor costs, as a number of values. It bounds a batch of tiny ones.
_PIECE_OVERHEAD = 48 * 1024


class Span(NamedTuple):
    """Consecutive chunks of one fold."""

    fold: Fold[Any]
    chunks: Chunks
    numbers: range
    checked: set[Checked]
    """Filled with those that it is read from."""


Task: TypeAlias = list[Span]
Outcome: TypeAlias = tuple[Span, Any]
"""A piece with its partial result, or with the `Error` that stopped it."""


def tasks_of(folds: Iterable[Fold[Any]]) -> Iterator[Task]:
    """Batches of about equal work: a large tensor fills several, and small ones share one."""
    task: Task = []
    work = 0
    for fold in folds:
        chunks = Chunks(fold.arrays, fold.chunk_values)
        step = max(_TASK_VALUES // chunks.values_each, 1)
        for start in range(0, max(chunks.count, 1), step):
            numbers = range(start, min(start + step, chunks.count))
            task.append(Span(fold, chunks, numbers, set()))
            work += len(numbers) * chunks.values_each + _PIECE_OVERHEAD
            if work >= _TASK_VALUES:
                yield task
                task, work = [], 0
    if task:
        yield task


def run_task(task: Task, job: Job) -> list[Outcome]:
    swept = list(_swept(task, job))
    return [(piece, finish()) for piece, finish in swept]


def outcomes_of(task: Task, job: Job) -> Iterator[Outcome]:
    """Each piece is read only when its outcome is asked for."""
    for piece, finish in _swept(task, job):
        yield piece, finish()


def _swept(task: Task, job: Job) -> Iterator[tuple[Span, Callable[[], object]]]:
    reads = (
        (array, piece.chunks[number].region)
        for piece in task
        for array in piece.fold.arrays
        for number in piece.numbers
    )
    with interruptible(job.check), expecting(reads):
        for piece in task:
            try:
                with noting(piece.checked):
                    finish = _run_piece(piece, job)
            except SourceChanged:
                raise
            except Error as error:
                finish = partial(error.with_traceback, None)
            yield piece, finish


def _run_piece(piece: Span, job: Job) -> Callable[[], object]:
    chunks = [piece.chunks[number] for number in piece.numbers]
    return piece.fold.sweep(chunks, job) if chunks else piece.fold.empty
