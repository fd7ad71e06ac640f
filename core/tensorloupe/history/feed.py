"""A history that grows, whether checkpoints, a recording or a process feed it."""

import time
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator

from tensorloupe.engine.job import Job
from tensorloupe.history.figures import History

_LEAST_PAUSE = 0.25
_WORK_PER_ASSEMBLY = 10
"""Assembling takes longer with every step. Doing it ever more rarely keeps the whole linear."""


class Feed(ABC):
    """For one thread at a time. Making one reads next to nothing."""

    poll_seconds: float

    def __init__(self) -> None:
        self.history = self._assembled()
        """The latest."""
        self.ended = ""
        """Why no more will come, once that is known."""
        self._is_stale = False

    def measure(self, job: Job) -> History:
        for _ in self._pauses(job):
            pass
        return self._renewed() if self._is_stale else self.history

    def updates(self, job: Job) -> Generator[History, None, None]:
        """The history as it grows; nothing if it is as it was. Call again to follow it."""
        due = 0.0
        for _ in self._pauses(job):
            if self._is_stale and (start := time.monotonic()) >= due:
                history, end = self._renewed(), time.monotonic()
                due = end + max(_LEAST_PAUSE, _WORK_PER_ASSEMBLY * (end - start))
                yield history
        if self._is_stale:
            yield self._renewed()

    def close(self) -> None:  # noqa: B027 (Most hold nothing between calls.)
        pass

    def _pauses(self, job: Job) -> Iterator[None]:
        job.wait_turn()
        for is_news in self._catch_up(job):
            self._is_stale |= is_news
            yield
            job.wait_turn()

    def _renewed(self) -> History:
        self.history, self._is_stale = self._assembled(), False
        return self.history

    @abstractmethod
    def _catch_up(self, job: Job) -> Iterator[bool]:
        """Takes in what is new. Pauses now and then, with whether there is anything to show."""

    @abstractmethod
    def _assembled(self) -> History: ...
