"""A handle on long work: its progress, and the means to pause or cancel it."""

import threading
from collections.abc import Iterable, Iterator
from typing import Any, Protocol, TypeVar

T = TypeVar("T")

_PACE = 64


class Cancelled(Exception):
    """The job was cancelled."""


class Runner(Protocol):
    """What measures tasks somewhere else: a cluster."""

    def run(self, tasks: Iterator[Any], job: "Job") -> Iterator[Any]:
        """The outcomes of the tasks' pieces, in order."""


class Job:
    """The work updates it, and any thread may read, pause or cancel it."""

    def __init__(self) -> None:
        self.done = 0
        self.total = 0
        self.cluster: Runner | None = None
        """Where its folds run, if not on this machine."""
        self.only_recalls = False
        """Whether it is cancelled at the first result that the cache does not have."""
        self.cancel_flag = bytearray(1)
        """Its byte is 1 once the job is cancelled. A kernel can read that."""
        self._running = threading.Event()
        self._running.set()

    @property
    def fraction(self) -> float | None:
        """The share that is done, or None before the size of the work is known."""
        return min(self.done / self.total, 1.0) if self.total else None

    def cancel(self) -> None:
        self.cancel_flag[0] = 1
        self._running.set()

    def pause(self) -> None:
        """Hand no more work to the threads until `resume`, so that another job has them."""
        self._running.clear()
        if self.cancel_flag[0]:
            self._running.set()

    def resume(self) -> None:
        self._running.set()

    def check(self) -> None:
        """Raise `Cancelled` if the job has been."""
        if self.cancel_flag[0]:
            raise Cancelled

    def paced(self, items: Iterable[T]) -> Iterator[T]:
        """For a long loop in Python, with a `check` now and then."""
        for at, item in enumerate(items):
            if not at % _PACE:
                self.check()
            yield item

    def wait_turn(self) -> None:
        """`check`, after sitting out a pause. Not for the pool's threads, which others need."""
        self._running.wait()
        self.check()
