"""Running folds, on threads, on a cluster, or on the host that has their files.

Partial results merge in an order that depends on the arrays alone, so every figure is the same to
the last bit on any number of threads, and on a cluster.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from itertools import chain, islice
from typing import TypeVar

from tensorloupe.engine.checksums import Total, vouched
from tensorloupe.engine.folds import Fold
from tensorloupe.engine.job import Cancelled, Job
from tensorloupe.engine.pool import pool, thread_count
from tensorloupe.engine.tasks import Outcome, Task, run_task, tasks_of
from tensorloupe.storage.base import SourceFile
from tensorloupe.storage.checked import Checked
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.ahead import remote_ranges
from tensorloupe.tensor.regions import whole

P = TypeVar("P")
T = TypeVar("T")

_TINY_PIECES = 96
_TASKS_AHEAD = 3
_REMOTE_THREADS = 2
"""They keep up with the requests, and each more would hold its own in memory."""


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

    Adds the number of values measured to `job.done`. Raises `Cancelled`, `SourceChanged` and
    `ClusterFailed`.
    """
    if job.only_recalls and next(iter(folds), None):
        raise Cancelled
    yield from vouched(_totals(folds, job), job)


def _totals(folds: Iterable[Fold[P]], job: Job) -> Iterator[Total[P]]:
    total: P | Error | None = None
    checked: set[Checked] = set()
    for piece, part in _outcomes(tasks_of(folds), job):
        fold = piece.fold
        if total is None:
            total = fold.empty()
        if not isinstance(total, Error):
            total = part if isinstance(part, Error) else fold.merge(total, part)
        size, each = fold.arrays[0].size, piece.chunks.values_each
        job.done += min(piece.numbers.stop * each, size) - min(piece.numbers.start * each, size)
        if fold.vouches:
            checked |= piece.checked
        if piece.numbers.stop == piece.chunks.count:
            yield Total(total, checked, max(a.nbytes for a in fold.arrays) if checked else 0)
            total, checked = None, set()


def _outcomes(tasks: Iterator[Task], job: Job) -> Iterator[Outcome]:
    otherwise = job.cluster.run if job.cluster else _run_here
    if not SourceFile.any_far:
        return otherwise(tasks, job)
    from tensorloupe.engine.far.runner import run

    return run(tasks, job, otherwise)


def mapped(
    function: Callable[[T], P], items: Sequence[T], job: Job, *, threads: bool = False
) -> Iterator[P]:
    """`map`, for a function that reads an item's values and is no fold. It runs where they lie."""
    if SourceFile.any_far:
        from tensorloupe.engine.far.runner import mapped_there

        if (there := mapped_there(function, items, job)) is not None:
            return there
    return job.paced(pool(thread_count()).map(function, items) if threads else map(function, items))


def _run_here(tasks: Iterator[Task], job: Job) -> Iterator[Outcome]:
    first = list(islice(tasks, 2))
    if len(first) < 2:  # Not worth a hand-over.
        for task in first:
            yield from run_task(task, job)
        return
    threads = min(thread_count(), _REMOTE_THREADS) if _is_remote(first[0]) else thread_count()
    pending: deque[Future[list[Outcome]]] = deque()
    try:
        for task in chain(first, tasks):
            job.wait_turn()
            if len(task) >= _TINY_PIECES:  # Nearly all Python: threads would only take turns.
                pending.append(Future())
                pending[-1].set_result(run_task(task, job))
            else:
                pending.append(pool(threads).submit(run_task, task, job))
            if len(pending) >= _TASKS_AHEAD * threads:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def _is_remote(task: Task) -> bool:
    arrays = (array for piece in task for array in piece.fold.arrays)
    return SourceFile.any_remote and any(any(remote_ranges(a, whole(a.shape))) for a in arrays)
