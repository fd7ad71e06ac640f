"""The one worker, and the channels through which panels send it requests.

Everything here is called on the GUI thread, but for `Worker._run`.
"""

import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import Literal, NamedTuple

from PySide6.QtCore import QObject, Qt, Signal, Slot

from tensorloupe.engine.cluster.runner import Cluster
from tensorloupe.engine.job import Cancelled, Job
from tensorloupe.storage.interruption import interruptible
from tensorloupe.storage.ssh.address import Host
from tensorloupe.storage.ssh.connection import Lost
from tensorloupe.system.errors import ClusterFailed, Error
from tensorloupe_app.gui.requests.base import Request, Stage
from tensorloupe_app.gui.requests.courtesy import Activity, CourteousJob

Outcome = Literal["done", "failed", "cancelled"]

# These threads mostly wait for the engine's pool, which does the reading and computing.
_THREADS = 6
_SHOWN_AFTER_SECONDS = 0.1
_MOST_LOSSES = 5
"""Of one request, which may be what ends the far side each time."""


class Progress(NamedTuple):
    activity: str
    fraction: float | None


class _End(NamedTuple):
    outcome: Outcome
    error: Exception | None = None


@dataclass(eq=False)
class _Ticket:
    number: int
    request: Request
    channel: "Channel | None"
    """None once the request has been replaced, so that its answers go nowhere."""
    job: Job
    sent: float = field(default_factory=time.monotonic)
    stage: Stage | None = None
    loss: Lost | None = None
    """While it waits for that host, on no thread."""
    losses: int = 0


class Worker(QObject):
    began = Signal()
    ended = Signal(object, str)
    """A request and its `Outcome`: once for every request."""
    waiting_changed = Signal()
    _reported = Signal(object, object)

    def __init__(self, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self._numbers = count()
        self._tickets: dict[int, _Ticket] = {}
        self._foreground = ThreadPoolExecutor(_THREADS, "request")
        self._background = ThreadPoolExecutor(_THREADS, "background")
        self._stopped = False
        self.is_draining = False
        self.waits_for_hosts = False
        """Whether someone looks after the `losses`."""
        self._cluster: Cluster | None = None
        self.activity = Activity(self)
        self._reported.connect(self._deliver, Qt.ConnectionType.QueuedConnection)

    @property
    def idle(self) -> bool:
        return not self._tickets

    @property
    def losses(self) -> dict[Host, Lost]:
        """The hosts for which requests wait."""
        return {t.loss.host: t.loss for t in self._tickets.values() if t.loss}

    def end_waiting(self, host: Host, error: Error | None) -> None:
        """The requests that wait for it run again, or fail with the error."""
        for ticket in [t for t in self._tickets.values() if t.loss and t.loss.host == host]:
            ticket.loss = None
            if error:
                ticket.losses = _MOST_LOSSES
                self._reported.emit(ticket.number, _End("failed", error))
            else:
                ticket.job, ticket.stage = self._job_for(ticket.request), None
                self._start(ticket)
        self.waiting_changed.emit()

    @contextmanager
    def draining(self) -> Iterator[None]:
        """Pages look for no news meanwhile. One whose refresh outlasts the time between two would
        otherwise keep the worker from ever being idle."""
        before, self.is_draining = self.is_draining, True
        try:
            yield
        finally:
            self.is_draining = before

    def use_cluster(self, address: str) -> None:
        """For background work from now on; with no address, none. What is in view stays here."""
        self._cluster = Cluster(address) if address else None

    def progress(self) -> Progress | None:
        """Of the most urgent work that has lasted long enough to be noticed."""
        shown = [t for t in self._named() if time.monotonic() - t.sent > _SHOWN_AFTER_SECONDS]
        ticket = min(shown, key=lambda ticket: ticket.request.background, default=None)
        if ticket and ticket.stage:
            return Progress(ticket.stage.activity, None)
        if ticket is None:
            return None
        where = " on the cluster" if ticket.job.cluster else ""
        return Progress(ticket.request.activity + where, ticket.job.fraction)

    def cancel_all(self) -> None:
        """Cancel for the user: the channels are told."""
        for ticket in self._named():
            self._cancel(ticket)

    def _cancel(self, ticket: _Ticket) -> None:
        ticket.job.cancel()
        if ticket.loss:
            ticket.loss = None
            self._reported.emit(ticket.number, _End("cancelled"))
            self.waiting_changed.emit()

    def shut_down(self) -> None:
        """Cancel everything and wait for the threads, so that none outlives the window."""
        self._stopped = True
        for ticket in self._tickets.values():
            ticket.channel = None
            self._cancel(ticket)
        self._foreground.shutdown()
        self._background.shutdown()
        if self._cluster:
            self._cluster.close()

    def _named(self) -> list[_Ticket]:
        return [t for t in self._tickets.values() if t.request.activity and t.channel]

    def _submit(self, channel: "Channel", request: Request) -> _Ticket | None:
        if self._stopped:
            return None
        self.activity.wake()
        ticket = _Ticket(next(self._numbers), request, channel, self._job_for(request))
        self._tickets[ticket.number] = ticket
        self._start(ticket)
        return ticket

    def _job_for(self, request: Request) -> Job:
        job = CourteousJob(self.activity)
        job.cluster = self._cluster if request.background else None
        return job

    def _start(self, ticket: _Ticket) -> None:
        self._give_way()
        threads = self._background if ticket.request.background else self._foreground
        threads.submit(self._run, ticket.number, ticket.request, ticket.job)
        self.began.emit()

    def _give_way(self) -> None:
        wanted = any(not (ticket.request.background or ticket.loss) for ticket in self._named())
        for ticket in self._tickets.values():
            if ticket.request.background:
                (ticket.job.pause if wanted else ticket.job.resume)()

    def _run(self, number: int, request: Request, job: Job) -> None:
        end = _End("done")
        try:
            job.check()
            with interruptible(job.check):
                for answer in request.run(job):
                    self._reported.emit(number, answer)
                    job.check()
        except Cancelled:
            end = _End("cancelled")
        except ClusterFailed as error:
            hint = " To measure here, clear File › Cluster." if job.cluster else ""
            end = _End("failed", ClusterFailed(f"{error}{hint}"))
        except Exception as error:
            end = _End("failed", error)
        self._reported.emit(number, end)

    @Slot(object, object)
    def _deliver(self, number: int, message: object) -> None:
        self.activity.wake()
        ticket = self._tickets[number]
        channel = ticket.channel
        if isinstance(message, Stage):
            ticket.stage = message
            return
        if not isinstance(message, _End):
            if channel:
                channel.answered.emit(message)
            return
        may_wait = self.waits_for_hosts and ticket.request.waits_for_host and channel
        if isinstance(message.error, Lost) and may_wait and ticket.losses < _MOST_LOSSES:
            ticket.loss, ticket.losses = message.error, ticket.losses + 1
            ticket.stage = Stage(f"waiting for {message.error.host}")
            self._give_way()
            self.waiting_changed.emit()
            return
        del self._tickets[number]
        self._give_way()
        if channel:
            channel._ticket = None
            if message.error:
                channel.failed.emit(_as_error(message.error))
            elif message.outcome == "cancelled":
                channel.cancelled.emit()
            channel.freed.emit()
        self.ended.emit(ticket.request, message.outcome)


class Channel(QObject):
    """Carries one request at a time: a newer one cancels the last, whose answers are dropped."""

    answered = Signal(object)
    failed = Signal(object)
    """With a `tensorloupe.Error`."""
    cancelled = Signal()
    """By the user."""
    freed = Signal()
    """Its request has ended, in whatever way."""

    def __init__(self, worker: Worker, parent: QObject) -> None:
        super().__init__(parent)
        self._worker = worker
        self._ticket: _Ticket | None = None

    @property
    def busy(self) -> bool:
        return self._ticket is not None

    @property
    def is_at_work(self) -> bool:
        """On a request that is long enough to have a name."""
        return self._ticket is not None and bool(self._ticket.request.activity)

    def send(self, request: Request) -> None:
        self.drop()
        self._ticket = self._worker._submit(self, request)

    def drop(self) -> None:
        if self._ticket:
            self._ticket.channel = None
            self._worker._cancel(self._ticket)
            self._ticket = None


def _as_error(error: Exception) -> Error:
    if isinstance(error, Error):
        return error
    if isinstance(error, MemoryError):
        return Error("There is not enough memory for this.")
    sys.excepthook(type(error), error, error.__traceback__)  # A fault of ours: leave its trace.
    return Error(f"Something unexpected went wrong: {type(error).__name__}: {error}")
