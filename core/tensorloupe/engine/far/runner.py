"""Handing tasks to the host that has their files, and taking their outcomes back in order.

The pieces and the order of merging are those of local threads, so every figure is too.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from itertools import chain, islice
from typing import Any, TypeVar

from tensorloupe.engine.job import Job
from tensorloupe.engine.parcels import Answer, Parcel, accounted, pack, pickled
from tensorloupe.engine.pool import pool, thread_count
from tensorloupe.engine.tasks import Outcome, Span, Task, run_task
from tensorloupe.storage.base import SourceFile
from tensorloupe.storage.checked import Receipt
from tensorloupe.storage.interruption import interruptible
from tensorloupe.storage.remote.requests import result
from tensorloupe.storage.ssh.address import Host
from tensorloupe.storage.ssh.connection import connection_to
from tensorloupe.storage.ssh.site import FarFile
from tensorloupe.system.errors import Error

T = TypeVar("T")
R = TypeVar("R")

_AHEAD = 64
"""Tasks under way. They keep the far side's threads busy over any round trip."""
_AT_ONCE = 32


def host_of(files: Iterable[SourceFile]) -> Host | None:
    hosts = {file.host if isinstance(file, FarFile) else None for file in files}
    return hosts.pop() if len(hosts) == 1 else None


def run(
    tasks: Iterator[Task], job: Job, here: Callable[[Iterator[Task], Job], Iterator[Outcome]]
) -> Iterator[Outcome]:
    """A job that begins with no far file is left to `here`."""
    first = list(islice(tasks, 1))
    parcels = (pack([piece], FarFile) for task in first for piece in task)
    if not any(parcel and host_of(parcel.files) for parcel in parcels):
        yield from here(chain(first, tasks), job)
        return
    pending: deque[tuple[Parcel | None, Future[Any]]] = deque()
    try:
        for task in chain(first, tasks):
            job.wait_turn()
            pending += _started(task, job)
            while len(pending) >= _AHEAD or (pending and pending[0][1].done()):
                yield from _next(pending, job)
        while pending:
            yield from _next(pending, job)
    finally:
        for _, future in pending:
            future.cancel()


def _started(task: Task, job: Job) -> Iterator[tuple[Parcel | None, Future[Any]]]:
    if (parcel := pack(task, FarFile)) and (host := host_of(parcel.files)):
        yield (
            parcel,
            connection_to(host).ask("measure", parcel.payload, check=partial(_sound, parcel)),
        )
    elif len(task) > 1:
        for piece in task:
            yield from _started([piece], job)
    else:
        yield None, pool(thread_count()).submit(run_task, task, job)


def _sound(parcel: Parcel, answers: Sequence[Answer]) -> Sequence[Answer]:
    for piece, answer in zip(parcel.pieces, answers, strict=True):
        receipts = (each for own in answer.receipts.values() for each in own)
        is_sound = all(type(each) is Receipt and {*map(type, each)} == {int} for each in receipts)
        is_sound &= answer.receipts.keys() <= set(range(len(parcel.checked)))
        if not (is_sound and (isinstance(answer.part, Error) or piece.fold.accepts(answer.part))):
            raise ValueError
    return answers


def _next(pending: deque[tuple[Parcel | None, Future[Any]]], job: Job) -> list[Outcome]:
    """It stays in `pending` until it has come, so that it is withdrawn if the job ends."""
    parcel, future = pending[0]
    with interruptible(job.check):
        answer = result(future)
    pending.popleft()
    if parcel is None:
        return list(answer)
    pieces: Iterable[tuple[Span, Answer]] = zip(parcel.pieces, answer, strict=True)
    return [(piece, accounted(piece, each, parcel)) for piece, each in pieces]


def mapped_there(function: Callable[[T], R], items: Sequence[T], job: Job) -> Iterator[R] | None:
    """None unless the items lie on a host."""
    sent = []
    for start in range(0, len(items), _AT_ONCE):
        some = items[start : start + _AT_ONCE]
        work = pickled(function, some, reachable=FarFile)
        if not (work and (host := host_of(work.files))):
            return None
        sent.append((host, work.payload, len(some)))

    def counted(count: int, answers: list[R]) -> list[R]:
        if len(answers) != count:
            raise ValueError
        return list(answers)

    def results() -> Iterator[R]:
        asked = [
            connection_to(h).ask("map", data, check=partial(counted, n)) for h, data, n in sent
        ]
        try:
            for future in asked:
                with interruptible(job.check):
                    some = result(future)
                yield from some
        finally:
            for future in asked:
                future.cancel()

    return results()
