"""Handing tasks to a cluster, and their outcomes back in order.

How pieces are grouped into parcels, and who measures them, changes no figure: each piece has a
result of its own, and these are merged here, as those of local threads are.
"""

import pickle
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from itertools import chain, groupby, islice
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from tensorloupe.engine.job import Job
from tensorloupe.engine.parcels import Answer, Parcel, accounted, pack
from tensorloupe.engine.pool import pool, thread_count
from tensorloupe.engine.tasks import Outcome, Span, Task, run_task
from tensorloupe.system.errors import ClusterFailed, Error

if TYPE_CHECKING:
    from tensorloupe.engine.cluster.link import Link, Reply

_T = TypeVar("_T")

PARCELS_AHEAD = 3
"""For each of the cluster's threads."""
MOST_TASKS = 32
"""In one parcel: about 200 million values."""
_LAST_PARCELS = 2
_POLL_SECONDS = 0.05
_CLOSE_SECONDS = 2.0


class _Sent(NamedTuple):
    parcel: Parcel
    link: "Link"
    future: "Future[Reply]"


class _Kept(NamedTuple):
    future: "Future[list[Outcome]]"


class Cluster:
    """For any thread. It connects when first needed and after a failure, until it is dropped."""

    def __init__(self, address: str) -> None:
        self.address = address
        self._link: Link | None = None
        self._lock = threading.Lock()

    def connect(self, job: Job) -> "Link":
        """Raises `ClusterFailed` unless there are workers, and all of them are fit."""
        from tensorloupe.engine.cluster.link import Link

        with self._lock:
            if self._link is None or self._link.failure:
                self._link = Link(self.address)
                weakref.finalize(self, self._link.close)
            link = self._link
        _result(link.ready, link, job)
        if link.failure:
            raise link.failure
        return link

    def close(self) -> None:
        """Work that is under way fails."""
        with self._lock:
            link, self._link = self._link, None
        if link:
            wait([link.close()], _CLOSE_SECONDS)

    def run(self, tasks: Iterator[Task], job: Job) -> Iterator[Outcome]:
        pending: deque[_Sent | _Kept] = deque()
        link: Link | None = None

        def threads() -> int:
            return (link and link.threads) or thread_count()

        try:
            for batch in _batches(tasks, threads):
                job.wait_turn()
                for share in _shares(batch):
                    if isinstance(share, list):
                        pending.append(_Kept(pool(thread_count()).submit(run_task, share, job)))
                    else:
                        link = link or self.connect(job)
                        pending.append(_Sent(share, link, link.measure(share.payload)))
                    most = PARCELS_AHEAD * threads()
                    while pending and (len(pending) >= most or pending[0].future.done()):
                        yield from _next(pending, job)
            while pending:
                yield from _next(pending, job)
        finally:
            for each in pending:
                each.future.cancel()


def _batches(tasks: Iterator[Task], threads: Callable[[], int]) -> Iterator[list[Task]]:
    """As large as may be, but the last round, which is all of a small job, reaches every thread."""
    if first := list(islice(tasks, 1)):
        yield first  # It is soon back, and it makes the connection that tells the threads.
    ahead: deque[Task] = deque()
    while True:
        enough = MOST_TASKS * threads()
        ahead.extend(islice(tasks, max(enough - len(ahead), 0)))
        if len(ahead) < enough:
            break
        yield [ahead.popleft() for _ in range(MOST_TASKS)]
    size, rest = -(-len(ahead) // (_LAST_PARCELS * threads())), iter(ahead)
    while batch := list(islice(rest, size)):
        yield batch


def _shares(batch: list[Task]) -> Iterator[Parcel | Task]:
    """In order: parcels, and tasks of what can only be measured here."""
    if parcel := _packed(list(chain.from_iterable(batch))):
        yield parcel
        return
    for task in batch:
        for is_bound, group in groupby(task, lambda piece: _packed([piece]) is None):
            pieces = list(group)
            yield pieces if is_bound else _packed(pieces) or pieces


def _packed(pieces: list[Span]) -> Parcel | None:
    """A worker has no way to a file behind ssh."""
    parcel = pack(pieces)
    return None if parcel is None or any(file.host for file in parcel.files) else parcel


def _next(pending: "deque[_Sent | _Kept]", job: Job) -> list[Outcome]:
    """It stays in `pending` until it has come, so that it is withdrawn if the job ends."""
    first = pending[0]
    outcomes = first.future.result() if isinstance(first, _Kept) else _received(first, job)
    pending.popleft()
    return outcomes


def _received(sent: _Sent, job: Job) -> list[Outcome]:
    parcel = sent.parcel
    try:
        reply = _result(sent.future, sent.link, job)
    except ClusterFailed:
        for file in parcel.files:  # If it has changed for everyone, no worker is to blame.
            file.check_unchanged()
        raise
    answers = zip(parcel.pieces, pickle.loads(reply.data), strict=True)
    return [(piece, _part(piece, answer, sent, reply.worker, job)) for piece, answer in answers]


def _part(piece: Span, answer: Answer, sent: _Sent, worker: str, job: Job) -> object:
    if isinstance(answer.part, Error):
        # Only what fails here too is the source's fault, and may be told as such.
        ((_, part),) = run_task([piece], job)
        if not isinstance(part, Error):
            raise ClusterFailed(
                f"The worker at {worker} cannot read what this machine can: {answer.part}"
            )
        return part
    return accounted(piece, answer, sent.parcel)


def _result(future: "Future[_T]", link: "Link", job: Job) -> _T:
    while not wait([future], _POLL_SECONDS).done or future.cancelled():
        job.check()
        if link.failure:
            raise link.failure
        if future.cancelled():
            raise ClusterFailed(f"The work on the cluster at {link.address} was withdrawn.")
    job.check()
    return future.result()
